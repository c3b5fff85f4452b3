package report

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/narthex-dev/narthex/internal/lockout"
)

type members = map[string]any

// SARIF returns the findings in SARIF 2.1.0, for code scanning.
func SARIF(r *lockout.Result) ([]byte, error) {
	results, rules := []members{}, []members{}
	var kinds []string
	for _, f := range r.Findings {
		if !slices.Contains(kinds, f.Kind) {
			kinds = append(kinds, f.Kind)
			rules = append(rules, members{"id": f.Kind})
		}
		level := map[lockout.Verdict]string{
			lockout.Locks: "error", lockout.AtRisk: "error", lockout.Unknown: "warning", lockout.Warning: "note",
		}[f.Level]
		lines, related := []string{f.Message}, []members{}
		for _, step := range f.Steps {
			lines = append(lines, step.Message)
			for _, w := range step.Webhooks {
				place := location(lockout.Subject{Ref: lockout.Ref{Kind: "webhook", Name: w.Name}, Place: w.Place})
				place["id"] = len(related)
				related = append(related, place)
			}
		}
		results = append(results, members{
			"ruleId":           f.Kind,
			"level":            level,
			"message":          members{"text": plainText.Replace(strings.TrimSpace(strings.Join(append(lines, f.Next), "\n")))},
			"locations":        []members{location(f.Subject)},
			"relatedLocations": related,
		})
	}
	return indented(members{"version": "2.1.0", "runs": []members{{
		"tool": members{"driver": members{"name": "narthex", "rules": rules}}, "results": results,
		"properties": members{"verdict": r.Verdict, "assumptions": r.Assumptions},
	}}})
}

// plainText escapes what SARIF would read as a link.
var plainText = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`)

func location(s lockout.Subject) members {
	place := members{"logicalLocations": []members{{"fullyQualifiedName": s.String()}}}
	if s.File != "" {
		place["physicalLocation"] = members{
			"artifactLocation": members{"uri": (&url.URL{Path: filepath.ToSlash(s.File)}).String()}, "region": members{"startLine": s.Line},
		}
	}
	return place
}
