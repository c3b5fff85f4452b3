package steps

import (
	"context"
	_ "crypto/sha256" // digests parse only when their hash is linked in
	_ "crypto/sha512"
	"errors"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// images refuses images from outside the allowed registries and repositories.
type images struct {
	Allow         []string `json:"allow"`
	RequireDigest bool     `json:"requireDigest"`

	sources []imageSource
}

type imageSource struct {
	host       string
	subdomains bool
	path       string // empty, or ends with a slash
}

func (s *images) Load(with *field.Path) field.ErrorList {
	if len(s.Allow) == 0 {
		return field.ErrorList{field.Required(with.Child("allow"), "")}
	}
	var errs field.ErrorList
	for i, allowed := range s.Allow {
		prefix, subdomains := strings.CutPrefix(strings.TrimSuffix(allowed, "/"), "*.")
		// Parsing a name under the prefix tells whether the prefix starts with a host.
		const leaf = "a/b"
		name, err := reference.ParseNamed(prefix + "/" + leaf)
		if err != nil {
			errs = append(errs, field.Invalid(with.Child("allow").Index(i), allowed,
				"must be a registry's host with an optional path and no tag, such as registry.example.com/team"))
			continue
		}
		s.sources = append(s.sources, imageSource{
			host: strings.ToLower(reference.Domain(name)), subdomains: subdomains, path: strings.TrimSuffix(reference.Path(name), leaf),
		})
	}
	return errs
}

func (s *images) Check(_ context.Context, _ *plugin.Request, pod *corev1.Pod) error {
	var errs []error
	for at, c := range plugin.Containers(pod) {
		errs = append(errs, s.checkImage(at.Child("image"), c.Image))
	}
	for _, v := range pod.Spec.Volumes {
		if v.Image != nil {
			errs = append(errs, s.checkImage(specPath.Child("volumes").Key(v.Name).Child("image", "reference"), v.Image.Reference))
		}
	}
	return errors.Join(errs...)
}

const invalidImage, notPinned = "is not a valid image reference", "must be pinned by digest"

func (s *images) notAllowed() string {
	return "is not from an allowed source (" + strings.Join(s.Allow, ", ") + ")"
}

func (s *images) checkImage(at *field.Path, image string) error {
	name, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return plugin.Refuse(at, invalidImage)
	}
	if !slices.ContainsFunc(s.sources, func(source imageSource) bool { return source.allows(name) }) {
		return plugin.Refuse(at, "%q %s", image, s.notAllowed())
	}
	if _, pinned := name.(reference.Digested); s.RequireDigest && !pinned {
		return plugin.Refuse(at, "%q %s", image, notPinned)
	}
	return nil
}

func (s imageSource) allows(name reference.Named) bool {
	host := strings.ToLower(reference.Domain(name))
	sameHost := !s.subdomains && host == s.host || s.subdomains && strings.HasSuffix(host, "."+s.host)
	return sameHost && strings.HasPrefix(reference.Path(name)+"/", s.path)
}
