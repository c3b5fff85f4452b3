package report

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

type jsonObject = map[string]any

// SARIF returns the findings in SARIF 2.1.0, for code scanning.
func SARIF(r *simulate.Result) ([]byte, error) {
	results, rules := []jsonObject{}, []jsonObject{}
	var kinds []string
	for _, f := range r.Findings {
		if !slices.Contains(kinds, f.Kind) {
			kinds = append(kinds, f.Kind)
			rules = append(rules, jsonObject{"id": f.Kind})
		}
		level := map[simulate.Verdict]string{
			simulate.Locks: "error", simulate.AtRisk: "error", simulate.Unknown: "warning", simulate.Warning: "note",
		}[f.Level]
		lines, related := []string{f.Message}, []jsonObject{}
		for _, step := range f.Steps {
			lines = append(lines, step.Message)
			for _, w := range step.Webhooks {
				place := location(model.Subject{Ref: model.Ref{Kind: "webhook", Name: w.Name}, Position: w.Position})
				place["id"] = len(related)
				related = append(related, place)
			}
		}
		results = append(results, jsonObject{
			"ruleId":           f.Kind,
			"level":            level,
			"message":          jsonObject{"text": plainText.Replace(strings.TrimSpace(strings.Join(append(lines, f.Next), "\n")))},
			"locations":        []jsonObject{location(f.Subject)},
			"relatedLocations": related,
		})
	}
	return indented(jsonObject{"version": "2.1.0", "runs": []jsonObject{{
		"tool": jsonObject{"driver": jsonObject{"name": "narthex", "rules": rules}}, "results": results,
		"properties": jsonObject{"verdict": r.Verdict, "assumptions": r.Assumptions},
	}}})
}

// plainText escapes what SARIF would read as a link.
var plainText = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`)

func location(s model.Subject) jsonObject {
	place := jsonObject{"logicalLocations": []jsonObject{{"fullyQualifiedName": s.String()}}}
	if s.File != "" {
		place["physicalLocation"] = jsonObject{
			"artifactLocation": jsonObject{"uri": (&url.URL{Path: filepath.ToSlash(s.File)}).String()}, "region": jsonObject{"startLine": s.Line},
		}
	}
	return place
}
