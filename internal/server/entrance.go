package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// These keys of the server's Secret have an authority from a backup, which takes over at the next start.
const restoredCertKey, restoredKeyKey = "restored.crt", "restored.key"

// entrance is the one endpoint: where it is, and the certificate that it shows to clients that name no tenant.
type entrance struct {
	config    Config
	secrets   corev1client.SecretInterface
	authority pki.Pair
	seed      []byte

	tokenReads singleflight.Group

	mu       sync.Mutex
	endpoint tenant.Endpoint
	serving  *pki.Renewing
}

// newEntrance keeps its authority on the host, where it outlasts a lost store.
func newEntrance(ctx context.Context, config Config, host kubernetes.Interface) (*entrance, error) {
	e := &entrance{config: config, secrets: host.CoreV1().Secrets(v1alpha1.SystemNamespace)}
	secret, err := e.secrets.Get(ctx, v1alpha1.ServerSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if e.authority, err = pki.NewAuthority("sublet-endpoint", config.Clock.Now()); err == nil {
			_, err = e.secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ServerSecret}, Data: e.credentials()}, metav1.CreateOptions{})
		}
	} else if err == nil {
		e.authority = pki.Pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
		if key := secret.Data[restoredKeyKey]; key != nil && !bytes.Equal(key, e.authority.Key) {
			e.authority = pki.Pair{Cert: secret.Data[restoredCertKey], Key: key}
		}
		err = e.authority.Renew(config.Clock.Now())
	}
	if err != nil {
		return nil, fmt.Errorf("reading the host's Secret %s/%s: %w", v1alpha1.SystemNamespace, v1alpha1.ServerSecret, err)
	}
	if err := e.ensureSecrets(ctx); err != nil {
		return nil, fmt.Errorf("writing the host's Secret %s/%s: %w", v1alpha1.SystemNamespace, v1alpha1.ServerSecret, err)
	}
	return e, e.publish(ctx, e.credentials())
}

func (e *entrance) credentials() map[string][]byte {
	return map[string][]byte{corev1.TLSCertKey: e.authority.Cert, corev1.TLSPrivateKeyKey: e.authority.Key}
}

// checkCurrent fails once another replica has started with another authority or seed.
func (e *entrance) checkCurrent(ctx context.Context) error {
	secret, err := e.secrets.Get(ctx, v1alpha1.ServerSecret, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !bytes.Equal(secret.Data[corev1.TLSPrivateKeyKey], e.authority.Key) || !bytes.Equal(secret.Data[seedField], e.seed) {
		return errors.New("the endpoint has a new authority or seed")
	}
	return nil
}

func (e *entrance) publish(ctx context.Context, data map[string][]byte) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		secret, err := e.secrets.Get(ctx, v1alpha1.ServerSecret, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = e.secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ServerSecret}, Data: data}, metav1.CreateOptions{})
		} else if err == nil {
			maps.Copy(secret.Data, data)
			_, err = e.secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		return err
	})
}

// webhook gives a handler a path with a secret in it, which the host's webhook configurations hold. So only the host can call it.
func (e *entrance) webhook(name string) (prefix string, reach func(last string) webhookv1.WebhookClientConfig) {
	prefix = "/" + name + "/" + e.secret(name)
	return prefix, func(last string) webhookv1.WebhookClientConfig {
		to := webhookv1.WebhookClientConfig{CABundle: e.authority.Cert}
		if e.config.InCluster {
			to.Service = &webhookv1.ServiceReference{Namespace: v1alpha1.SystemNamespace, Name: v1alpha1.ServerName, Path: new(prefix + "/" + last), Port: new(int32(443))}
		} else {
			to.URL = new("https://" + e.config.Listener.Addr().String() + prefix + "/" + last)
		}
		return to
	}
}

func (e *entrance) current() tenant.Endpoint {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.endpoint
}

func (e *entrance) certificate() (*tls.Certificate, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.serving.TLS()
}

// locate finds out where users reach the server.
func (e *entrance) locate(ctx context.Context, live, cached client.Reader) (moved bool, err error) {
	found := e.config.Endpoint
	if found == "" && e.config.InCluster {
		if found, err = discover(ctx, live, cached, e.config.Domain); err != nil {
			return false, err
		}
	}
	endpoint := tenant.Endpoint{URL: cmp.Or(found, fmt.Sprint("https://127.0.0.1:", v1alpha1.ServerPort)), PortForward: found == ""}
	parsed, err := url.Parse(endpoint.URL)
	if err != nil {
		return false, err
	}
	// A proxy that passes TLS through knows the endpoint's name, and not the tenants'.
	if endpoint.ByPath = e.config.Domain != "" || e.config.Endpoint != "" && net.ParseIP(parsed.Hostname()) == nil; endpoint == e.current() {
		return false, nil
	}
	if err := e.publish(ctx, map[string][]byte{v1alpha1.EndpointKey: []byte(found)}); err != nil {
		return false, err
	}
	hosts := []string{parsed.Hostname(), e.config.Address.String(), "127.0.0.1", v1alpha1.ServerName + "." + v1alpha1.SystemNamespace + ".svc"}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endpoint, e.serving = endpoint, pki.NewRenewing(e.config.Clock, func(now time.Time) (pki.Pair, error) { return e.authority.Server(hosts, now) })
	return true, nil
}

// locateInterval is how soon kubeconfigs follow the server's Service.
const locateInterval = 3 * time.Second

func (e *entrance) follow(ctx context.Context, live, cached client.Reader, moved func()) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if has, err := e.locate(ctx, live, cached); has {
			moved()
		} else if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot find the server's address")
		}
	}, locateInterval)
}
