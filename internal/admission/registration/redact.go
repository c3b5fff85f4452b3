package registration

import (
	"bytes"
	"io"
	"net/http"
)

// maskedSegment is as long as a token's, so that a protobuf message that held one stays valid.
var maskedSegment = []byte("/token-**************************/")

// RedactTokens suits rest.Config.Wrap. The API server's error for a failed call quotes the webhook's URL.
// Masking the token as the error arrives keeps it out of every log, event and status that repeats the error.
func RedactTokens(next http.RoundTripper) http.RoundTripper { return redactor{next} }

type redactor struct{ next http.RoundTripper }

func (r redactor) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(tokenSegment.ReplaceAllLiteral(body, maskedSegment)))
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport's connections.
func (r redactor) WrappedRoundTripper() http.RoundTripper { return r.next }
