package syncer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/internal/translate"
)

// streamTransport speaks HTTP/1.1, which upgrades need.
func streamTransport(config *rest.Config) (*url.URL, http.RoundTripper, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, nil, err
	}
	transport, err := rest.TransportFor(config)
	return base, transport, err
}

func (t *Tenant) runningCopy(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	host, err := t.hostPod(ctx, t.host.Client, cache.MetaObjectToName(pod))
	if err == nil && (host == nil || translate.OriginUID(host) != pod.UID) {
		err = apierrors.NewBadRequest(fmt.Sprintf("pod %s is not on a node", pod.Name))
	}
	return host, err
}

// PodLogs implements controlplane.Host.
func (t *Tenant) PodLogs(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	host, err := t.runningCopy(ctx, pod)
	if err != nil {
		return nil, err
	}
	stream, err := t.clientset.CoreV1().Pods(host.Namespace).GetLogs(host.Name, options).Stream(ctx)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status.ErrStatus.Message, status.ErrStatus.Details = t.explain(ctx, pod, err), nil
	}
	return stream, err
}

// PodStream implements controlplane.Host.
func (t *Tenant) PodStream(ctx context.Context, pod *corev1.Pod, subresource string, query url.Values) (http.Handler, error) {
	host, err := t.runningCopy(ctx, pod)
	if err != nil {
		return nil, err
	}
	target := t.streamURL.JoinPath("api/v1/namespaces", url.PathEscape(host.Namespace), "pods", url.PathEscape(host.Name), url.PathEscape(subresource))
	target.Path, target.RawQuery = "/"+strings.TrimPrefix(target.Path, "/"), query.Encode()
	return &httputil.ReverseProxy{
		Transport: t.streams,
		// The request goes out with Sublet's credential, so only the headers of the
		// handshake pass: one such as Impersonate-User would be obeyed.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = target, ""
			header := http.Header{}
			for _, name := range []string{"Connection", "Upgrade", "X-Stream-Protocol-Version", "Sec-Websocket-Key", "Sec-Websocket-Protocol", "Sec-Websocket-Version"} {
				for _, value := range r.Out.Header.Values(name) {
					header.Add(name, value)
				}
			}
			r.Out.Header = header
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			http.Error(w, "the host cluster did not take the request: "+t.explain(r.Context(), pod, err), http.StatusBadGateway)
		},
	}, nil
}
