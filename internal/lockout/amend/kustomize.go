package amend

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"
)

const patchFile = "patch.yaml"

var unsafeInFolderName = regexp.MustCompile(`[^a-z0-9.]+`)

type component struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Patches    []componentPatch `json:"patches"`
}

type componentPatch struct {
	Path   string `json:"path"`
	Target target `json:"target"`
}

// target's name and namespace are regular expressions.
type target struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Kustomize writes a component for each patch into a new or empty dir, and returns
// their folders in order. They are JSON patches, since kustomize's merge reorders
// lists, and the order of webhooks and of a pod's lists matters to a seal.
func Kustomize(dir string, patches []Patch) (folders []string, err error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty", dir)
	}
	for i, p := range patches {
		o := p.Object
		folder := filepath.Join(dir, fmt.Sprintf("%02d-%.120s", i+1, unsafeInFolderName.ReplaceAllString(strings.ToLower(o.String()), "-")))
		if err := os.MkdirAll(folder, 0o750); err != nil {
			return nil, err
		}
		if err := writeYAML(filepath.Join(folder, patchFile), p.Operations); err != nil {
			return nil, err
		}
		if err := writeYAML(filepath.Join(folder, "kustomization.yaml"), component{
			APIVersion: "kustomize.config.k8s.io/v1alpha1", Kind: "Component",
			Patches: []componentPatch{{Path: patchFile, Target: target{
				Group: o.GroupKind().Group, Kind: o.Kind, Namespace: regexp.QuoteMeta(o.Namespace), Name: regexp.QuoteMeta(o.Name),
			}}},
		}); err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

func writeYAML[T any](file string, value T) error {
	data, err := yaml.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o644)
}
