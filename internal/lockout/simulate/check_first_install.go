package simulate

// checkFirstInstall warns about the cycles that exist only in a first install or a restore.
func checkFirstInstall(a *analysis) []Finding {
	if a.verdict != Recovers {
		return nil
	}
	findings := explain(a.firstInstall, Warning)
	for i := range findings {
		findings[i].Kind = "install-loop"
		findings[i].Next = "Install or restore the issuer and the Secret before the webhook configuration."
		findings[i].Message += " This happens only at a first install or a restore, when the Secret is missing."
	}
	return findings
}
