package controlplane

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericrest "k8s.io/apiserver/pkg/registry/generic/rest"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	kubeletclient "k8s.io/kubernetes/pkg/kubelet/client"
	podrest "k8s.io/kubernetes/pkg/registry/core/pod/rest"
)

// Logs and streams go through the host's API, never to a kubelet: a tenant can
// name any node in its pod. Upstream still runs first, for its checks.

type noKubelet struct{}

func (noKubelet) GetConnectionInfo(context.Context, types.NodeName) (*kubeletclient.ConnectionInfo, error) {
	return &kubeletclient.ConnectionInfo{Transport: refusingTransport{}, InsecureSkipTLSVerifyTransport: refusingTransport{}}, nil
}

type refusingTransport struct{}

func (refusingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the shared handlers make no connections")
}

func requestedPod(ctx context.Context, name string) (*Cluster, *corev1.Pod, error) {
	c, err := clusterFrom(ctx)
	if err != nil {
		return nil, nil, err
	}
	pod, err := c.informers.Core().V1().Pods().Lister().Pods(request.NamespaceValue(ctx)).Get(name)
	return c, pod, err
}

type podStream struct {
	connecter
	subresource string
}

func (p podStream) Connect(ctx context.Context, name string, options runtime.Object, responder rest.Responder) (http.Handler, error) {
	if _, err := p.connecter.Connect(ctx, name, options, responder); err != nil {
		return nil, err
	}
	c, pod, err := requestedPod(ctx, name)
	if err != nil {
		return nil, err
	}
	query, err := legacyscheme.ParameterCodec.EncodeParameters(options, corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	if p.subresource != "portforward" && query.Get("container") == "" {
		query.Set("container", pod.Spec.Containers[0].Name) // The host's copy may have gained a sidecar.
	}
	return c.host.PodStream(ctx, pod, p.subresource, query)
}

type podLog struct{ *podrest.LogREST }

func (p podLog) Get(ctx context.Context, name string, options runtime.Object) (runtime.Object, error) {
	upstream, err := p.LogREST.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	c, pod, err := requestedPod(ctx, name)
	if err != nil {
		return nil, err
	}
	if pod.Spec.NodeName == "" {
		return upstream, nil // An empty log.
	}
	stream := &logStream{host: c.host, pod: pod}
	if err := legacyscheme.Scheme.Convert(options, &stream.options, nil); err != nil {
		return nil, err
	}
	if stream.options.Container == "" {
		stream.options.Container = pod.Spec.Containers[0].Name
	}
	stream.options.InsecureSkipTLSVerifyBackend = false
	return stream, nil
}

type logStream struct {
	genericrest.LocationStreamer
	host    Host
	pod     *corev1.Pod
	options corev1.PodLogOptions
}

func (l *logStream) InputStream(ctx context.Context, _, _ string) (stream io.ReadCloser, flush bool, contentType string, err error) {
	stream, err = l.host.PodLogs(ctx, l.pod, &l.options)
	return stream, l.options.Follow, "text/plain", err
}

type nodeProxy struct{ connecter }

func (nodeProxy) Connect(ctx context.Context, id string, options runtime.Object, _ rest.Responder) (http.Handler, error) {
	c, err := clusterFrom(ctx)
	if err != nil {
		return nil, err
	}
	_, node, _, _ := utilnet.SplitSchemeNamePort(id)
	body, contentType, err := c.host.Kubelet(ctx, node, strings.Trim(options.(*core.NodeProxyOptions).Path, "/"))
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = w.Write(body)
	}), err
}
