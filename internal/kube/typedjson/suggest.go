package typedjson

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxNameLength = 100
	maxListed     = 20
)

// Suggest returns the end of a message about an unknown name: the known name
// that is nearest to it, or else all of them if they are few.
func Suggest(name string, known []string) string {
	if nearest, ok := Nearest(name, known); ok {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	if len(known) == 0 || len(known) > maxListed {
		return ""
	}
	return "; expected one of " + strings.Join(known, ", ")
}

// Nearest returns the known name that name is a likely misspelling of.
func Nearest(name string, known []string) (string, bool) {
	if len(name) > maxNameLength {
		return "", false
	}
	nearest, bestDistance := "", max(2, len(name)/3)+1
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); distance < bestDistance {
			nearest, bestDistance = candidate, distance
		}
	}
	return nearest, nearest != ""
}
