// Package prose formats the sentences of findings and plans.
package prose

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Sentence formats a text, capitalizes its first letter and ends it with a full stop.
func Sentence(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:] + "."
}

// List joins up to limit names, and says how many it left out.
func List(names []string, limit int) string {
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}
