package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Cluster is a host or a tenant, as one user sees it.
type Cluster struct {
	client.WithWatch
	Config *rest.Config
	Typed  kubernetes.Interface
}

// Connect makes clients.
func Connect(config *rest.Config) (*Cluster, error) {
	runtimelog.SetLogger(klog.Background()) // Only the first call counts.
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	scheme := runtime.NewScheme()
	schemeErr := errors.Join(clientscheme.AddToScheme(scheme), extensionsv1.AddToScheme(scheme), snapshotv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
	generic, genericErr := client.NewWithWatch(config, client.Options{Scheme: scheme})
	typed, err := kubernetes.NewForConfig(config)
	return &Cluster{WithWatch: generic, Config: config, Typed: typed}, errors.Join(schemeErr, genericErr, err)
}

// As is the same cluster with another configuration.
func (c *Cluster) As(t testing.TB, change func(*rest.Config)) *Cluster {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	change(config)
	other, err := Connect(config)
	Must(t, err)
	return other
}

// WithToken is the same cluster for the bearer of a token.
func (c *Cluster) WithToken(t testing.TB, token string) *Cluster {
	t.Helper()
	return c.As(t, func(config *rest.Config) { config.CertData, config.KeyData, config.BearerToken = nil, nil, token })
}

// TryApply applies YAML documents on the server, with "default" for a missing namespace.
func (c *Cluster) TryApply(ctx context.Context, manifest string, options ...client.ApplyOption) error {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if object.Object == nil {
			continue
		}
		namespaced, err := c.IsObjectNamespaced(object)
		if err != nil {
			return err
		}
		if namespaced && object.GetNamespace() == "" {
			object.SetNamespace(metav1.NamespaceDefault)
		}
		if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), append(options, client.FieldOwner("test"))...); err != nil {
			return err
		}
	}
}

// Put applies a manifest. It waits for what a controller has yet to make: a CRD's
// API, or a new namespace's ServiceAccount.
func (c *Cluster) Put(t testing.TB, format string, args ...any) {
	t.Helper()
	Eventually(t, func() error {
		t.Helper()
		err := c.TryApply(t.Context(), fmt.Sprintf(format, args...))
		if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) && !strings.Contains(err.Error(), "error looking up service account") {
			t.Fatal(err)
		}
		return err
	})
}

// Key reads NAMESPACE/NAME, where the namespace defaults to "default".
func Key(name string) client.ObjectKey {
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return client.ObjectKey{Namespace: namespace, Name: name}
	}
	return client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: name}
}

type pointer[T any] interface {
	*T
	client.Object
}

// Await returns the object once it exists and passes check, which may be nil.
func Await[T any, P pointer[T]](t testing.TB, c *Cluster, name string, check func(P) error) P {
	t.Helper()
	var object P
	Eventually(t, func() error {
		object = new(T)
		if err := c.Get(t.Context(), Key(name), object); err != nil || check == nil {
			return err
		}
		return check(object)
	})
	return object
}

// AwaitGone returns once the object does not exist.
func AwaitGone[T any, P pointer[T]](t testing.TB, c *Cluster, name string) {
	t.Helper()
	Eventually(t, func() error {
		object := P(new(T))
		if err := c.Get(t.Context(), Key(name), object); err != nil {
			return Fails(err, apierrors.IsNotFound)
		}
		object.SetManagedFields(nil)
		return fmt.Errorf("%s still exists: %+v", name, object)
	})
}

// Edit changes an object, again if someone else was quicker.
func Edit[T any, P pointer[T]](t testing.TB, c *Cluster, name, subresource string, change func(P)) P {
	t.Helper()
	return Await(t, c, name, func(object P) (err error) {
		t.Helper()
		if change(object); subresource == "" {
			err = c.Update(t.Context(), object)
		} else {
			err = c.SubResource(subresource).Update(t.Context(), object)
		}
		if !apierrors.IsConflict(err) {
			Must(t, err)
		}
		return err
	})
}

// ReadyPod returns a pod once it is ready.
func (c *Cluster) ReadyPod(t testing.TB, name string) *corev1.Pod {
	t.Helper()
	return Await(t, c, name, func(pod *corev1.Pod) error {
		return Holds(podutil.IsPodReady(pod), "%s is not ready: %+v", name, pod.Status)
	})
}

// Names lists objects as NAMESPACE/NAME or NAME, sorted.
func (c *Cluster) Names(t testing.TB, list client.ObjectList, options ...client.ListOption) []string {
	t.Helper()
	Must(t, c.List(t.Context(), list, options...))
	var names []string
	Must(t, meta.EachListItem(list, func(item runtime.Object) error {
		names = append(names, strings.TrimPrefix(client.ObjectKeyFromObject(item.(client.Object)).String(), "/"))
		return nil
	}))
	slices.Sort(names)
	return names
}

// Tenant is a tenant as its admin sees it.
type Tenant struct {
	*Cluster
	Name, HostNamespace string
	Kubeconfig          []byte
}

// NewTenant creates a Tenant with a spec in YAML, and deletes it when the test ends.
func (c *Cluster) NewTenant(t testing.TB, spec string) *Tenant {
	t.Helper()
	name := "t-" + rand.String(8)
	c.Put(t, "apiVersion: sublet.dev/v1alpha1\nkind: Tenant\nmetadata: {name: %s}\nspec: {%s}", name, spec)
	t.Cleanup(func() {
		_ = c.Delete(context.WithoutCancel(t.Context()), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}})
	})
	return c.Tenant(t, name)
}

// Tenant connects to a tenant once it is ready.
func (c *Cluster) Tenant(t testing.TB, name string) *Tenant {
	t.Helper()
	tenant := c.AwaitReason(t, name, v1alpha1.ReasonRunning)
	secret := Await[corev1.Secret](t, c, tenant.Status.HostNamespace+"/"+v1alpha1.KubeconfigSecret, nil)
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data[v1alpha1.KubeconfigKey])
	Must(t, err)
	cluster, err := Connect(config)
	Must(t, err)
	return &Tenant{Cluster: cluster, Name: name, HostNamespace: secret.Namespace, Kubeconfig: secret.Data[v1alpha1.KubeconfigKey]}
}

// AwaitReason returns a Tenant once its present spec has led to this Ready reason.
func (c *Cluster) AwaitReason(t testing.TB, name, reason string) *v1alpha1.Tenant {
	t.Helper()
	return Await(t, c, name, func(tenant *v1alpha1.Tenant) error {
		ready := meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionReady)
		return Holds(ready != nil && ready.Reason == reason && ready.ObservedGeneration == tenant.Generation, "%s has the condition %+v", name, ready)
	})
}
