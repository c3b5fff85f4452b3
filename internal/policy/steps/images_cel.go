package steps

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/distribution/reference"

	"github.com/narthex-dev/narthex/plugin"
)

// These are the CEL form of reference.ParseNormalizedNamed. withHost defines the variable hosted, and inFull the variable full.
const (
	withHost = `!image.matches("^(localhost|[^/]*[.:A-Z][^/]*)/") ? "docker.io/" + image : image.startsWith("index.docker.io/") ? image.substring(6) : image`
	inFull   = `hosted.matches("^docker[.]io/[^/]*$") ? "docker.io/library/" + hosted.substring(10) : hosted`
	isValid  = `!image.matches("^[a-f0-9]{64}$") && full.matches(%s)` +
		` && full.matches("^[^@]*(@(sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}))?$")` +
		` && !full.matches(full.matches("^[^/]*_") ? "^[^:@]{256}" : "^[^/]*/[^:@]{256}")` // no host has an underscore
)

func (s imageSource) pattern() string {
	host, path := "(?i:"+regexp.QuoteMeta(s.host)+")", "/"
	if s.subdomains {
		host = `([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?\.)+` + host
	}
	if s.path != "" {
		path += regexp.QuoteMeta(strings.TrimSuffix(s.path, "/")) + "([/:@]|$)"
	}
	return host + path
}

func (s *images) CompileCheck(p plugin.Program) error {
	var sources []string
	for _, source := range s.sources {
		sources = append(sources, source.pattern())
	}
	const quoted = `": \"" + image + `
	message := fmt.Sprintf(`!(%s) ? %s : !full.matches(%s) ? %s : %t && !full.contains("@") ? %s : ""`,
		fmt.Sprintf(isValid, plugin.Literal(reference.ReferenceRegexp.String())), plugin.Literal(": "+invalidImage),
		plugin.Literal("^("+strings.Join(sources, "|")+")"), quoted+plugin.Literal(`" `+s.notAllowed()), s.RequireDigest,
		quoted+plugin.Literal(`" `+notPinned))
	checkImage := func(items, at, image string) {
		checked := fmt.Sprintf("[string(%s)].map(image, [%s].map(hosted, [%s].map(full, %s)[0])[0])[0]", image, withHost, inFull, message)
		p.Refuse(fmt.Sprintf(`%s.map(c, [%s, %s]).map(found, found[1] != "", found[0] + found[1])`, items, "string("+at+")", checked))
	}
	for _, list := range containerLists {
		checkImage(orElse(p.Get("spec", list), "[]"), containerField(list, "image"), `c.?image.orValue("")`)
	}
	checkImage(orElse(p.Get("spec", "volumes"), "[]")+".filter(v, has(v.image))", containerField("volumes", "image.reference"),
		`c.image.?reference.orValue("")`)
	return nil
}
