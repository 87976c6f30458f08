package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/transport"
)

// grantWait is how long the host may take to honour a new role or binding.
const grantWait = 2 * time.Second

// hostRequest is in the host's names. It has none of the caller's headers but those that are named here.
type hostRequest struct {
	method, path        string
	query               url.Values
	accept, contentType string
	body                string
	// namespace is the one in the path, by the tenant's name for it.
	namespace string
}

// answer is the host's whole reply.
type answer struct {
	code   int
	header http.Header
	body   string
}

func (a answer) ok() bool { return a.code < http.StatusMultipleChoices }

func (c *call) target(out hostRequest) *url.URL {
	target := *c.tenant.base
	target.Path, target.RawPath, target.RawQuery = strings.TrimSuffix(target.Path, "/")+out.path, "", out.query.Encode()
	return &target
}

// identify makes a request the tenant's. Without that, it would have the server's own rights.
func (c *call) identify(header http.Header) {
	header.Set(transport.ImpersonateUserHeader, User(c.Tenant))
	if isShared(c.resource) {
		header.Set(transport.ImpersonateGroupHeader, SharedGroup)
	}
}

// open returns the body of a successful reply unread, or else the whole answer and no body.
func (c *call) open(ctx context.Context, out hostRequest) (answer, io.ReadCloser, error) {
	if out.method != http.MethodGet {
		if err := c.tenant.pace.Wait(ctx); err != nil {
			return answer{}, nil, apierrors.NewTooManyRequests("the cluster is past spec.limits.hostWriteRate", 1)
		}
	}
	for start := time.Now(); ; time.Sleep(5*time.Millisecond + time.Since(start)/2) {
		r, err := http.NewRequestWithContext(ctx, out.method, c.target(out).String(), strings.NewReader(out.body))
		if err != nil {
			return answer{}, nil, err
		}
		// The host names a field manager after the agent.
		r.Header = http.Header{"Accept": {cmp.Or(out.accept, runtime.ContentTypeJSON)}, "Content-Type": {cmp.Or(out.contentType, runtime.ContentTypeJSON)}, "User-Agent": {c.r.UserAgent()}}
		c.identify(r.Header)
		response, err := c.tenant.calls.RoundTrip(r)
		if err != nil {
			return answer{}, nil, errUnreachable()
		}
		got := answer{code: response.StatusCode, header: response.Header}
		if got.ok() {
			return got, response.Body, nil
		}
		if err := got.read(response.Body); err != nil || got.code != http.StatusForbidden || !strings.Contains(got.body, User(c.Tenant)) {
			return got, nil, err
		}
		if out.namespace != "" && !c.tenant.state.Load().has(out.namespace) {
			return answer{}, nil, apierrors.NewNotFound(corev1.Resource(namespaces), out.namespace)
		}
		if time.Since(start) > grantWait {
			return answer{}, nil, apierrors.NewForbidden(resourceOf(c.info), c.info.Name, errors.New("the host cluster does not let this cluster do that"))
		}
	}
}

func (c *call) ask(ctx context.Context, out hostRequest) (answer, error) {
	got, body, err := c.open(ctx, out)
	if body != nil {
		err = got.read(body)
	}
	return got, err
}

func (a *answer) read(body io.ReadCloser) error {
	defer body.Close()
	content, err := io.ReadAll(body)
	if a.body = string(content); err != nil {
		return errUnreachable()
	}
	return nil
}

// errUnreachable leaves out the cause, which has the host's names and addresses.
func errUnreachable() error {
	return apierrors.NewServiceUnavailable("the host cluster does not answer")
}
