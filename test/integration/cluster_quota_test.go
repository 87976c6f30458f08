package integration

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/quota"
	. "github.com/sublet-dev/sublet/test/harness"
)

// putQuota returns once the quota over a team's namespaces is in force.
func putQuota(t *testing.T, host *Cluster, team, hard string) {
	t.Helper()
	host.Put(t, `{apiVersion: sublet.dev/v1alpha1, kind: ClusterResourceQuota, metadata: {name: %s}, spec: {namespaceSelector: {matchLabels: {team: %[1]s}}, hard: {count/podtemplates: 0, %s}}}`, team, hard)
	Eventually(t, func() error {
		canary := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: team + "-0", Name: "canary"}, Template: corev1.PodTemplateSpec{Spec: smallPod("", "").Spec}}
		return Contains(fmt.Sprint(host.Create(t.Context(), canary, client.DryRunAll)), "exceeded quota: "+team)
	})
}

func awaitUsed(t *testing.T, host *Cluster, team, pods string) *v1alpha1.ClusterResourceQuota {
	t.Helper()
	return Await(t, host, team, func(quota *v1alpha1.ClusterResourceQuota) error {
		return errors.Join(Same(usedOf(quota.Status.Used, "pods"), pods), Same(len(quota.Status.Reservations), 0))
	})
}

func TestClusterQuotaIsNeverOversold(t *testing.T) {
	t.Parallel()
	for round := range 3 {
		team := fmt.Sprint("oversold", round)
		namespaces := makeNamespaces(t, shared.Cluster, team, 10)
		putQuota(t, shared.Cluster, team, "pods: 50")
		mustAdmitFifty(t, shared.Cluster, namespaces)
		var sum int64
		for _, namespace := range awaitUsed(t, shared.Cluster, team, "50").Status.Namespaces {
			Must(t, Same(int(namespace.Used.Pods().Value()), len(shared.Names(t, &corev1.PodList{}, client.InNamespace(namespace.Namespace)))))
			sum += namespace.Used.Pods().Value()
		}
		Must(t, Same(sum, 50))
	}
}

func TestClusterQuotaChecksGrowth(t *testing.T) {
	t.Parallel()
	makeNamespaces(t, shared.Cluster, "growing", 1)
	putQuota(t, shared.Cluster, "growing", "cpu: 1, services.nodeports: 1")
	mustNotGrow(t, shared.Cluster, "growing-0")
	Refused(t, shared.Create(t.Context(), smallPod("growing-0", "vague")), "must specify cpu")
}

func TestRelabellingIsCheckedLikeACreate(t *testing.T) {
	t.Parallel()
	makeNamespaces(t, shared.Cluster, "inside", 1)
	makeNamespaces(t, shared.Cluster, "outside", 1)
	putQuota(t, shared.Cluster, "inside", "pods: 2")
	for _, pod := range []*corev1.Pod{smallPod("inside-0", "a"), smallPod("outside-0", "b"), smallPod("outside-0", "c")} {
		Must(t, shared.Create(t.Context(), pod))
	}
	relabel := func(name, team string, subresource ...string) error {
		_, err := shared.Typed.CoreV1().Namespaces().Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata": {"labels": {"team": "`+team+`"}}}`), metav1.PatchOptions{}, subresource...)
		return err
	}
	Refused(t, relabel("outside-0", "inside"), "exceeded quota: inside", "requested: pods=2")
	Refused(t, relabel("outside-0", "inside", "status"), "exceeded quota: inside")
	namespace := Await[corev1.Namespace](t, shared.Cluster, "outside-0", nil)
	namespace.Labels["team"] = "inside"
	_, err := shared.Typed.CoreV1().Namespaces().Finalize(t.Context(), namespace, metav1.UpdateOptions{})
	Refused(t, err, "exceeded quota: inside")

	// A namespace takes its usage along, out and in.
	Must(t, relabel("inside-0", "outside"))
	awaitUsed(t, shared.Cluster, "inside", "0")
	Must(t, relabel("outside-0", "inside"))
	Refused(t, relabel("inside-0", "inside"), "exceeded quota: inside")
	awaitUsed(t, shared.Cluster, "inside", "2")
}

func TestAnInvalidClusterQuotaSaysSo(t *testing.T) {
	t.Parallel()
	shared.Put(t, `{apiVersion: sublet.dev/v1alpha1, kind: ClusterResourceQuota, metadata: {name: odd}, spec: {namespaceSelector: {matchExpressions: [{key: a, operator: Near}]}, hard: {pods: 1}}}`)
	Await(t, shared.Cluster, "odd", func(quota *v1alpha1.ClusterResourceQuota) error {
		return Contains(fmt.Sprint(quota.Status.Conditions), "False", "Near")
	})
}

// webhooks are instances behind one address, which takes them in turn.
type webhooks struct {
	*httptest.Server
	w         *world
	calls     atomic.Uint32
	instances [2]atomic.Pointer[quota.Webhook]
	stops     [2]func()
}

func (h *webhooks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if instance := h.instances[h.calls.Add(1)%2].Load(); instance != nil {
		instance.ServeHTTP(w, r)
	} else {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (h *webhooks) start(t *testing.T, i int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	mgr, err := manager.New(h.w.Config, manager.Options{Scheme: h.w.Scheme(), Metrics: metrics.Options{BindAddress: "0"}})
	Must(t, err)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: h.Certificate().Raw})
	instance, err := quota.Setup(ctx, mgr, quota.Config{Live: h.w.WithWatch, Reach: func(last string) webhookv1.WebhookClientConfig {
		return webhookv1.WebhookClientConfig{URL: new(h.URL + "/" + last), CABundle: authority}
	}, Clock: h.w.clock})
	Must(t, err)
	go func() { _ = mgr.Start(ctx) }()
	h.instances[i].Store(instance)
	h.stops[i] = func() {
		h.instances[i].Store(nil)
		cancel()
	}
}

func TestTwoInstancesOfTheQuotaWebhook(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	Must(t, w.stop()) // It has applied the CRD, and the host has no tenants.
	h := &webhooks{w: w}
	h.Server = httptest.NewTLSServer(h)
	defer h.Close()
	h.start(t, 0)
	h.start(t, 1)
	pods := func(namespaces []string) (count int) {
		for _, namespace := range namespaces {
			count += len(w.Names(t, &corev1.PodList{}, client.InNamespace(namespace)))
		}
		return count
	}

	namespaces := makeNamespaces(t, w.Cluster, "steady", 10)
	putQuota(t, w.Cluster, "steady", "pods: 50")
	mustAdmitFifty(t, w.Cluster, namespaces)

	namespaces = makeNamespaces(t, w.Cluster, "restart", 10)
	putQuota(t, w.Cluster, "restart", "pods: 50")
	// This write passes the quota and then fails, so its room comes back only in time.
	Must(t, w.Create(t.Context(), smallPod(namespaces[0], "pod-0")))
	Must(t, Fails(w.Create(t.Context(), smallPod(namespaces[0], "pod-0")), apierrors.IsAlreadyExists))
	stampede(t, w.Cluster, namespaces, sync.OnceFunc(func() {
		h.stops[0]()
		h.stops[1]()
		h.start(t, 0)
	}))
	Must(t, Holds(pods(namespaces) < 50, "there are %d pods", pods(namespaces)))

	// While no instance answers, only the selected namespaces are closed.
	h.stops[0]()
	Refused(t, w.Create(t.Context(), smallPod(namespaces[0], "late")), "failed calling webhook")
	Must(t, w.Create(t.Context(), smallPod("default", "free")))

	w.clock.set(time.Minute)
	h.start(t, 0)
	h.start(t, 1)
	Eventually(t, func() error {
		stampede(t, w.Cluster, namespaces, func() {})
		count := pods(namespaces)
		Must(t, Holds(count <= 50, "there are %d pods", count))
		// A retry of a pod that exists holds room again.
		w.clock.set(w.clock.Since(time.Now()) + time.Minute)
		return Same(count, 50)
	})
}
