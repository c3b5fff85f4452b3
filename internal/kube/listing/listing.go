// Package listing reads every object of a kind while holding only one at a time.
// client-go's pager decodes a whole page at once, which for large pods takes hundreds of MiB.
package listing

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const defaultPageSize = 100

// Format is how much of each object to ask for.
type Format string

// The formats, as Accept headers.
const (
	Full         Format = "application/json"
	MetadataOnly Format = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

// Lister lists one cluster's objects.
type Lister struct {
	meta.RESTMapper
	client   rest.Interface
	pageSize int
}

// New returns a Lister. It makes no request.
func New(config *rest.Config, mapper meta.RESTMapper) (*Lister, error) {
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return nil, err
	}
	return &Lister{RESTMapper: mapper, client: client, pageSize: defaultPageSize}, nil
}

// WithPageSize is for a caller that is slow with each object. A page must be read within the API server's minute.
func (l Lister) WithPageSize(size int) *Lister {
	l.pageSize = size
	return &l
}

// Each calls visit with the JSON of every object of a resource, in all namespaces. The JSON
// is valid only during the call, and for a built-in kind it lacks apiVersion and kind.
func (l *Lister) Each(ctx context.Context, mapping *meta.RESTMapping, format Format, visit func(jsontext.Value) error) error {
	resource, prefix := mapping.Resource, "/apis"
	if resource.Group == "" {
		prefix = "/api"
	}
	for token := ""; ; {
		body, err := l.client.Get().AbsPath(prefix, resource.Group, resource.Version, resource.Resource).
			Param("limit", strconv.Itoa(l.pageSize)).Param("continue", token).SetHeader("Accept", string(format)).Stream(ctx)
		if renewed := renewedToken(err); renewed != "" {
			token = renewed
			continue
		}
		if err != nil {
			return err
		}
		token, err = readPage(body, visit)
		_ = body.Close()
		if err != nil || token == "" {
			return err
		}
	}
}

// renewedToken returns the token with which a list that has outlasted etcd's history goes on, at a later revision.
func renewedToken(err error) string {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		return status.ErrStatus.Continue
	}
	return ""
}

// readPage returns the token for the next page. A page that is cut short is an error.
func readPage(body io.Reader, visit func(jsontext.Value) error) (token string, err error) {
	var page struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    itemStream      `json:"items"`
	}
	page.Items.visit = visit
	if err := json.UnmarshalRead(body, &page); page.Items.visitErr != nil {
		return "", page.Items.visitErr
	} else if err != nil {
		return "", fmt.Errorf("reading the API server's answer: %w", err)
	}
	return page.Metadata.Continue, nil
}

// itemStream hands on the items of a JSON array as they are read.
type itemStream struct {
	visit func(jsontext.Value) error
	// visitErr is kept apart, since the decoder would wrap it in its own words.
	visitErr error
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (s *itemStream) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if first, err := decoder.ReadToken(); err != nil || first.Kind() == 'n' {
		return err
	}
	for decoder.PeekKind() != ']' {
		item, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		if s.visitErr = s.visit(item); s.visitErr != nil {
			return s.visitErr
		}
	}
	_, err := decoder.ReadToken()
	return err
}
