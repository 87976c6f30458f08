package controlplane

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
)

// maxReply is the most that the server takes from a tenant's webhook, or as an aggregated
// API's description. A reply may be bigger by twice its request: a conversion returns a whole list.
const maxReply = 16 << 20

// capReplies reads each reply whole, so that one that is too big is an error and not a cut-off body.
func capReplies(next http.RoundTripper) http.RoundTripper { return cappedTransport{next} }

type cappedTransport struct{ next http.RoundTripper }

func (t cappedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t cappedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	limit := maxReply + 2*max(r.ContentLength, 0)
	body, err := io.ReadAll(io.LimitReader(response.Body, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(body)) > limit {
		return nil, fmt.Errorf("the reply is larger than %d MiB", limit>>20)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
