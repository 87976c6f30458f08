package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	streamhttp "k8s.io/streaming/pkg/httpstream"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/front"
)

// forward leads each of a listener's connections to the server's pod, until ctx ends or there has been none for the idle time.
func (h *host) forward(ctx context.Context, listener net.Listener, idle time.Duration, failed func(error)) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var open atomic.Int32
	timer := time.AfterFunc(idle, func() {
		if open.Load() == 0 {
			_ = listener.Close()
		}
	})
	defer timer.Stop()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		open.Add(1)
		go func() {
			if err := h.pipe(conn); err != nil {
				failed(fmt.Errorf("forwarding to the pod %s/%s: %w", v1alpha1.SystemNamespace, v1alpha1.ServerPod, err))
			}
			_ = conn.Close()
			open.Add(-1)
			timer.Reset(idle)
		}()
	}
}

// pipe has a session of its own, so it finds a pod that has been replaced, and its end ends no other.
func (h *host) pipe(conn net.Conn) error {
	transport, upgrader, err := spdy.RoundTripperFor(h.config)
	if err != nil {
		return err
	}
	target := h.core.RESTClient().Post().Namespace(v1alpha1.SystemNamespace).Resource("pods").Name(v1alpha1.ServerPod).SubResource("portforward").URL()
	target.RawQuery = "" // It has the time-out of ordinary requests.
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, h.config)
	if err != nil {
		return err
	}
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket, spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target), streamhttp.IsUpgradeFailure)
	session, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return err
	}
	defer session.Close()
	var data io.ReadWriter
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, fmt.Sprint(v1alpha1.ServerPort))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		if data, err = session.CreateStream(header); err != nil {
			return err
		}
	}
	go func() {
		_, _ = io.Copy(data, conn)
		_ = session.Close()
	}()
	_, _ = io.Copy(conn, data) // Either side may hang up.
	return nil
}

const forEver = time.Duration(math.MaxInt64)

// tunnel returns a local address that leads to the server while the command runs.
func (h *host) tunnel(cmd *cobra.Command) (string, error) {
	listener, err := listen(onLoopback(0), "port")
	if err != nil {
		return "", err
	}
	go h.forward(cmd.Context(), listener, forEver, func(err error) { cmd.PrintErrln("warning:", err) })
	return listener.Addr().String(), nil
}

// reach returns a kubeconfig for a tenant's admin that works while the command runs.
func (h *host) reach(cmd *cobra.Command, name string) (*clientcmdapi.Config, error) {
	tenant, config, err := h.kubeconfig(cmd.Context(), name)
	if err != nil || !tenant.Status.PortForward {
		return config, err
	}
	address, err := h.tunnel(cmd)
	config.Clusters[name].Server = "https://" + address + front.Path(name)
	return config, err
}
