package aws

import (
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// plainBodies hides the WriteTo method of the SDK's request bodies. The SDK closes a body when the
// response begins, and WriteTo then fails. If net/http has yet to look for the body's end, it drops
// the connection in the middle of that response. Read just reports the end.
type plainBodies struct{ ec2.HTTPClient }

func (c plainBodies) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return c.HTTPClient.Do(request)
}
