package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/store"
	. "github.com/sublet-dev/sublet/test/harness"
)

const tenantYAML = "apiVersion: sublet.dev/v1alpha1\nkind: Tenant\nmetadata: {name: %s}\nspec: {%s}"

func TestHostNamespace(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "hostNamespace: {name: chosen, labels: {team: a, cost: b}}")
	Must(t, Same(tenant.HostNamespace, "chosen"))
	Edit(t, shared.Cluster, "chosen", "", func(namespace *corev1.Namespace) { namespace.Labels["foreign"] = "kept" })
	shared.Put(t, tenantYAML, tenant.Name, "hostNamespace: {name: chosen, labels: {team: c}}")
	Await(t, shared.Cluster, "chosen", func(namespace *corev1.Namespace) error {
		return Same([]string{namespace.Labels["team"], namespace.Labels["cost"], namespace.Labels["foreign"]}, []string{"c", "", "kept"})
	})
	for spec, want := range map[string]string{
		"hostNamespace: {name: other}": "cannot be changed",
		"":                             "cannot be changed",
		"hostNamespace: {name: chosen, labels: {pod-security.kubernetes.io/enforce: privileged}}": "spec.isolation.podSecurity",
	} {
		Refused(t, shared.TryApply(t.Context(), fmt.Sprintf(tenantYAML, tenant.Name, spec)), want)
	}
}

func TestAnExistingNamespaceIsNeverAdopted(t *testing.T) {
	t.Parallel()
	shared.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: precious}}")
	before := Await[corev1.Namespace](t, shared.Cluster, "precious", nil)
	shared.Put(t, tenantYAML, "squatter", "hostNamespace: {name: precious}")
	tenant := shared.AwaitReason(t, "squatter", v1alpha1.ReasonNamespaceTaken)
	Must(t, Contains(tenant.Status.Conditions[0].Message, "precious", "spec.hostNamespace.name"))
	Must(t, shared.Delete(t.Context(), tenant))
	AwaitGone[v1alpha1.Tenant](t, shared.Cluster, "squatter")
	Must(t, Same(Await[corev1.Namespace](t, shared.Cluster, "precious", nil), before))
}

func TestOwnServicesComeBack(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	for _, name := range []string{v1alpha1.APIService, v1alpha1.DNSService} {
		old := Await[corev1.Service](t, shared.Cluster, tenant.HostNamespace+"/"+name, nil)
		Must(t, shared.Delete(t.Context(), old))
		Await(t, shared.Cluster, tenant.HostNamespace+"/"+name, func(service *corev1.Service) error { return Same(service.Spec, old.Spec) })
	}
	asPod := tenant.As(t, func(config *rest.Config) {
		config.Host, config.ServerName = "https://"+ownPort(t, shared, tenant, v1alpha1.APIService), "kubernetes.default.svc"
	})
	_, err := whoAmI(t, asPod)
	Must(t, err)
}

// revisions changes whenever a pod, or anything that Sublet keeps for one, is written.
func revisions(t *testing.T, c *Cluster, options ...client.ListOption) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, list := range []client.ObjectList{&corev1.PodList{}, &corev1.ServiceList{}, &corev1.SecretList{}, &corev1.ConfigMapList{}} {
		Must(t, c.List(t.Context(), list, options...))
		Must(t, meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(client.Object)
			all[fmt.Sprintf("%T %s", object, client.ObjectKeyFromObject(object))] = object.GetResourceVersion()
			return nil
		}))
	}
	return all
}

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	tenant := w.NewTenant(t, "")
	onHost := client.InNamespace(tenant.HostNamespace)
	tenant.Put(t, "%s\n---%s\n---%s\n---\n%s\n---\n%s", widgetCRD, workloadYAML("Deployment", "web", "replicas: 2"), jobYAML,
		serviceYAML("web", "selector: {app: web}, ports: [{port: 80}]"), "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}")
	Await(t, tenant.Cluster, "web", func(d *appsv1.Deployment) error { return Same(d.Status.AvailableReplicas, 2) })
	Await(t, tenant.Cluster, "once", func(j *batchv1.Job) error { return Same(j.Status.Succeeded, 1) })
	Eventually(t, func() error { return Same(len(w.Names(t, &corev1.SecretList{}, onHost)), 3) }) // The kubeconfig, and two pods' tokens.

	t.Run("a wrong store touches nothing", func(t *testing.T) {
		before := revisions(t, w.Cluster, onHost)
		Must(t, errors.Join(w.stop(), w.serve("wrong")))
		Must(t, Contains(w.AwaitReason(t, tenant.Name, v1alpha1.ReasonStoreMissing).Status.Conditions[0].Message, "--dir"))
		runPod(t, w.NewTenant(t, ""), "proof-that-it-syncs")
		Must(t, Same(revisions(t, w.Cluster, onHost), before))
	})

	t.Run("a restart writes nothing", func(t *testing.T) {
		before := revisions(t, w.Cluster, onHost)
		Must(t, errors.Join(w.stop(), w.serve("data")))
		mustGet(t, tenant.Cluster, widgetPath) // At once, and with the old kubeconfig.
		w.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)
		Must(t, tenant.Delete(t.Context(), runPod(t, tenant, "proof-that-it-syncs")))
		Eventually(t, func() error { return Same(revisions(t, w.Cluster, onHost), before) })
	})

	t.Run("a finished pod never runs again", func(t *testing.T) {
		Must(t, w.stop())
		Must(t, w.DeleteAllOf(t.Context(), &corev1.Pod{}, onHost, client.MatchingFields{"status.phase": "Succeeded"}))
		Must(t, w.serve("data"))
		Must(t, tenant.Delete(t.Context(), runPod(t, tenant, "proof-that-it-syncs")))
		Eventually(t, func() error { return Same(len(w.Names(t, &corev1.PodList{}, onHost)), 2) })
		AwaitGone[corev1.Pod](t, tenant.Cluster, "proof-that-it-syncs")
		Must(t, Same(len(tenant.Names(t, &corev1.PodList{}, client.MatchingFields{"status.phase": "Succeeded"})), 1))
	})

	t.Run("a dead webhook does not keep it from starting", func(t *testing.T) {
		tenant.Put(t, "%s", webhookYAML("Validating", "*", "service: {namespace: default, name: nothing}"))
		Must(t, errors.Join(w.stop(), w.serve("data")))
		Refused(t, createSecret(t, tenant.Cluster), "failed calling webhook")
		Must(t, tenant.Delete(t.Context(), Await[admissionregistrationv1.ValidatingWebhookConfiguration](t, tenant.Cluster, "test", nil)))
		Eventually(t, func() error { return createSecret(t, tenant.Cluster) })
	})

	t.Run("deletion leaves nothing, and the name starts afresh", func(t *testing.T) {
		old := w.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)
		oldToken := token(t, tenant, "default")
		Must(t, w.Delete(t.Context(), old))
		AwaitGone[v1alpha1.Tenant](t, w.Cluster, tenant.Name)
		Must(t, Fails(w.Get(t.Context(), Key(tenant.HostNamespace), &corev1.Namespace{}), apierrors.IsNotFound))

		w.Put(t, tenantYAML, tenant.Name, "")
		fresh := w.Tenant(t, tenant.Name)
		Must(t, Same(fresh.Names(t, &corev1.PodList{}), nil))
		_, err := whoAmI(t, fresh.WithToken(t, oldToken))
		Must(t, Fails(err, apierrors.IsUnauthorized))
		_, err = whoAmI(t, fresh.As(t, func(config *rest.Config) {
			config.CertData, config.KeyData = tenant.Config.CertData, tenant.Config.KeyData
		}))
		Must(t, Fails(err, apierrors.IsUnauthorized))

		Must(t, w.stop())
		data, err := store.Open(t.Context(), filepath.Join(w.dir, "data", "store"), make([]byte, store.KeySize))
		Must(t, err)
		keys, _, err := data.Space(old.UID).Keys(t.Context(), "")
		data.Close()
		Must(t, errors.Join(err, Same(len(keys), 0)))
	})

	t.Run("the kubeconfig is renewed", func(t *testing.T) {
		key := tenant.HostNamespace + "/" + v1alpha1.KubeconfigSecret
		before := Await[corev1.Secret](t, w.Cluster, key, nil)
		w.clock.set(300 * 24 * time.Hour)
		Must(t, w.serve("data"))
		Await(t, w.Cluster, key, func(secret *corev1.Secret) error {
			return Holds(secret.ResourceVersion != before.ResourceVersion, "not renewed")
		})
	})
}
