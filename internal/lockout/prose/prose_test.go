package prose_test

import (
	"testing"

	"github.com/narthex-dev/narthex/internal/lockout/prose"
)

func TestProse(t *testing.T) {
	for _, test := range []struct{ got, want string }{
		{prose.Sentence("%s waits", "élan"), "Élan waits."},
		{prose.List([]string{"a", "b"}, 2), "a, b"},
		{prose.List([]string{"a", "b", "c"}, 2), "a, b and 1 more"},
	} {
		if test.got != test.want {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}
}
