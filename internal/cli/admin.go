package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/server"
)

// admin is a client of the server's own API.
type admin struct {
	client *http.Client
	// base is where this command reaches the server, and endpoint where users do.
	base, endpoint, token string
	stderr                io.Writer
	// fileKeys go with each call, in server.FileKeyHeader.
	fileKeys []string
	// warningCount is how many warnings the calls have printed.
	warningCount int
}

var errUnknownCall = errors.New("the server does not know this call; upgrade it")

// admin goes through a port-forward if the server is a pod, since that works however it is exposed.
func (h *host) admin(cmd *cobra.Command) (*admin, error) {
	secret, err := h.core.Secrets(v1alpha1.SystemNamespace).Get(cmd.Context(), v1alpha1.ServerSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, h.errNoServer()
	}
	if err != nil {
		return nil, h.explain(err)
	}
	transport, err := rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: secret.Data[corev1.TLSCertKey]}, DisableCompression: true})
	if err != nil {
		return nil, err
	}
	a := &admin{client: &http.Client{Transport: transport}, endpoint: string(secret.Data[v1alpha1.EndpointKey]), token: strings.TrimSpace(string(secret.Data[v1alpha1.TokenKey])), stderr: cmd.ErrOrStderr()}
	if _, noPod := h.serverPod(cmd.Context()); noPod != nil && a.endpoint != "" {
		a.base = a.endpoint
		return a, nil
	}
	address, err := h.tunnel(cmd)
	a.base = "https://" + address
	return a, err
}

func (h *host) serverPod(ctx context.Context) (*corev1.Pod, error) {
	return h.core.Pods(v1alpha1.SystemNamespace).Get(ctx, v1alpha1.ServerPod, metav1.GetOptions{})
}

// call copies the answer to out. Only its result says whether that was whole.
func (a *admin) call(ctx context.Context, method, path string, body io.Reader, out io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(a.base, "/")+path, body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+a.token)
	for _, fileKey := range a.fileKeys {
		request.Header.Add(server.FileKeyHeader, fileKey)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return fmt.Errorf("cannot reach the server: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%s: %w", response.Status, errUnknownCall)
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered with %s", response.Status)
	}
	if _, err := io.Copy(out, response.Body); err != nil {
		return fmt.Errorf("the server's answer broke off; run the command again: %w", err)
	}
	for _, warning := range response.Trailer.Values(server.WarningTrailer) {
		a.warningCount++
		_, _ = fmt.Fprintln(a.stderr, "warning:", warning)
	}
	if failure := cmp.Or(response.Trailer.Get(server.ErrorTrailer), response.Header.Get(server.ErrorTrailer)); failure != "" {
		return errors.New(failure)
	}
	return nil
}
