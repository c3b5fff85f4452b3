package podjson

import (
	"slices"
	"strconv"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type operation struct {
	Op    string           `json:"op"`
	From  jsontext.Pointer `json:"from,omitzero"`
	Path  jsontext.Pointer `json:"path"`
	Value jsontext.Value   `json:"value,omitzero"`
}

func encodePatch(changes []Change) ([]byte, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	patch := make([]operation, len(changes))
	for i, change := range changes {
		op := operation{Op: string(change.Kind), Path: pointer(change.Path)}
		switch change.Kind {
		case Added, Changed:
			value, err := change.Value()
			if err != nil {
				return nil, err
			}
			op.Value = value
			if change.Kind == Changed {
				op.Op = "replace"
			}
		case Moved:
			op.From = pointer(append(slices.Clone(change.Path[:len(change.Path)-1]), strconv.Itoa(change.From)))
		case Removed:
		}
		patch[i] = op
	}
	return json.Marshal(patch)
}

func pointer(path []string) jsontext.Pointer {
	var p jsontext.Pointer
	for _, token := range path {
		p = p.AppendToken(token)
	}
	return p
}

func applyChanges(data []byte, changes []Change) ([]byte, error) {
	encoded, err := encodePatch(changes)
	if encoded == nil {
		return data, err
	}
	patch, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return nil, err
	}
	return patch.Apply(data)
}
