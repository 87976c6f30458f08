package controlplane

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
)

// dial opens every connection that the server makes on a tenant's behalf. It
// resolves the tenant's Service names and no others, so the address that the
// host checks is the one that is dialed.
func (c *Cluster) dial(ctx context.Context, _, address string) (_ net.Conn, err error) {
	// net/http dials in a goroutine that nothing watches over.
	err = errStopping()
	defer utilruntime.HandleCrashWithContext(c.ctx)
	conn, dialErr := c.resolveAndDial(ctx, address)
	return conn, dialErr
}

func (c *Cluster) resolveAndDial(ctx context.Context, address string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if name := strings.Split(strings.TrimSuffix(host, "."+c.config.Domain), "."); len(name) == 3 && name[2] == "svc" {
		port, err := strconv.ParseInt(portText, 10, 32)
		if err != nil {
			return nil, err
		}
		endpoint, err := serviceResolver{c}.ResolveEndpoint(name[1], name[0], int32(port))
		if err != nil {
			return nil, err
		}
		address = endpoint.Host
	}
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("%s is not a Service of this cluster; the API server connects only to the cluster's own pods", host)
	}
	return c.host.Dial(ctx, to)
}

func (c *Cluster) endpointSlices() (proxy.EndpointSliceGetter, error) {
	return proxy.NewEndpointSliceIndexerGetter(c.informers.Discovery().V1().EndpointSlices())
}

// serviceResolver picks a ready pod of one of the tenant's Services.
type serviceResolver struct{ cluster *Cluster }

func (s serviceResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	slices, err := s.cluster.endpointSlices()
	if err != nil {
		return nil, err
	}
	return proxy.ResolveEndpoint(s.cluster.informers.Core().V1().Services().Lister(), slices, namespace, name, port)
}

// newProxyTransport is the tenant's own pool: a shared one would reuse
// connections without asking the dialer.
func (c *Cluster) newProxyTransport() *http.Transport {
	return &http.Transport{
		DialContext:         c.dial,
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // As upstream: pods have no certificate that the API could check.
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
	}
}

// webhookCredentials discards upstream's resolver, which would send the server's
// own host token to a webhook that names kubernetes.default.svc.
func (c *Cluster) webhookCredentials(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	return anonymousClient{c}
}

type anonymousClient struct{ cluster *Cluster }

func (a anonymousClient) ClientConfigFor(string) (*rest.Config, error) {
	return &rest.Config{Dial: a.cluster.dial, Proxy: noProxy, WrapTransport: capReplies, Timeout: 30 * time.Second, UserAgent: "kube-apiserver-admission"}, nil
}

func (a anonymousClient) ClientConfigForService(string, string, int) (*rest.Config, error) {
	return a.ClientConfigFor("")
}

func noProxy(*http.Request) (*url.URL, error) { return nil, nil } //nolint:nilnil // This is how net/http says "direct".
