package integration

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/server"
	. "github.com/sublet-dev/sublet/test/harness"
)

// delayingTransport delays the server's calls to the host: watch events, and other requests as a whole.
type delayingTransport struct {
	http.RoundTripper
	// delayed maps a path suffix to a channel that is closed when the delay ends.
	delayed *sync.Map
}

func (d delayingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	waitForRelease := func() {
		d.delayed.Range(func(suffix, released any) bool {
			if strings.HasSuffix(request.URL.Path, suffix.(string)) {
				select {
				case <-released.(<-chan struct{}):
				case <-request.Context().Done():
				}
			}
			return true
		})
	}
	if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/rolebindings") {
		waitForRelease()
	}
	response, err := d.RoundTripper.RoundTrip(request)
	if err == nil && request.URL.Query().Has("watch") {
		response.Body = delayedBody{response.Body, waitForRelease}
	}
	return response, err
}

type delayedBody struct {
	io.ReadCloser
	waitForRelease func()
}

func (b delayedBody) Read(buffer []byte) (int, error) {
	defer b.waitForRelease()
	return b.ReadCloser.Read(buffer)
}

// waitForEvent returns the object of the first event with eventType and NAMESPACE/NAME, or the error that ends the watch.
func waitForEvent(watcher watch.Interface, eventType watch.EventType, name string) (client.Object, error) {
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return nil, apierrors.FromObject(event.Object)
		}
		if object := event.Object.(client.Object); event.Type == eventType && client.ObjectKeyFromObject(object) == Key(name) {
			return object, nil
		}
	}
	return nil, apierrors.NewTimeoutError("the watch ended with no "+string(eventType)+" event for "+name, 0)
}

func TestGatewayWatchMissesNoEvent(t *testing.T) {
	t.Parallel()
	w, delayed := ownWorld(t), &sync.Map{}
	w.configure = func(config *server.Config) {
		config.Host.Wrap(func(next http.RoundTripper) http.RoundTripper { return delayingTransport{next, delayed} })
	}
	Must(t, w.stop())
	Must(t, w.serve("data"))
	delayPath := func(t *testing.T, suffix string) context.CancelFunc {
		ctx, release := context.WithCancel(t.Context())
		delayed.Store(suffix, ctx.Done())
		return release
	}
	newOptions := func(version string) metav1.ListOptions {
		return metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(60))}
	}
	createSecret := func(t *testing.T, g gatewayTenant, name string) string {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: Key(name).Namespace, Name: Key(name).Name}}
		Must(t, g.Create(t.Context(), secret))
		return secret.ResourceVersion
	}
	watchSecrets := func(t *testing.T, g gatewayTenant, version string) watch.Interface {
		watcher, err := g.Typed.CoreV1().Secrets(metav1.NamespaceAll).Watch(t.Context(), newOptions(version))
		Must(t, err)
		return watcher
	}

	t.Run("a stream is late when the client disconnects", func(t *testing.T) {
		t.Parallel()
		g := w.newGateway(t, "")
		first := watchSecrets(t, g, createSecret(t, g, "default/start"))
		onTime := createSecret(t, g, "default/on-time")
		_, err := waitForEvent(first, watch.Added, "default/on-time")
		Must(t, err)
		first.Stop()

		// With no event outstanding, the watch resumes.
		release, second := delayPath(t, g.view.HostNamespace("kube-public")+"/secrets"), watchSecrets(t, g, onTime)
		createSecret(t, g, "kube-public/late")
		overtaking := createSecret(t, g, "default/overtaking")
		_, err = waitForEvent(second, watch.Added, "default/overtaking")
		Must(t, err)
		second.Stop()
		release()

		_, err = waitForEvent(watchSecrets(t, g, overtaking), watch.Added, "kube-public/late")
		Must(t, Fails(err, apierrors.IsResourceExpired))
	})
	t.Run("a namespace is set up during the list", func(t *testing.T) {
		t.Parallel()
		g := w.newGateway(t, "")
		release := delayPath(t, g.view.HostNamespace("new")+"/rolebindings")
		var creation errgroup.Group
		creation.Go(func() error {
			return g.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "new"}})
		})
		Await[corev1.ServiceAccount](t, w.Cluster, g.onHost("new/default"), nil)
		accounts := g.Typed.CoreV1().ServiceAccounts(metav1.NamespaceAll)
		list, err := accounts.List(t.Context(), metav1.ListOptions{})
		Must(t, err)
		release()
		Must(t, creation.Wait())
		Await[corev1.ServiceAccount](t, g.Cluster, "new/default", nil)
		_, err = accounts.Watch(t.Context(), newOptions(list.ResourceVersion))
		Must(t, Fails(err, apierrors.IsResourceExpired))
	})
	t.Run("a stream is late when its namespace is deleted", func(t *testing.T) {
		t.Parallel()
		g := w.newGateway(t, "")
		g.putNamespaces(t, "old")
		watcher := watchSecrets(t, g, createSecret(t, g, "old/secret"))
		release := delayPath(t, g.view.HostNamespace("old")+"/secrets")
		Must(t, g.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "old"}}))
		AwaitGone[corev1.Namespace](t, g.Cluster, "old")
		release()
		_, err := waitForEvent(watcher, watch.Deleted, "old/secret")
		Must(t, err)
	})
}
