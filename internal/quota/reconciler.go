package quota

import (
	"context"
	"slices"
	"sync"
	"time"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// recountDelay lets a burst of changes share one write of a quota's status.
	recountDelay = 100 * time.Millisecond
	// expiryCheck is how often a quota with reservations is looked at.
	expiryCheck = 2 * time.Second
)

// Config is what a Webhook needs.
type Config struct {
	// Live reads from the API server.
	Live client.WithWatch
	// Reach is how the host calls the Webhook at a path that ends in last. Whoever knows that can reserve room.
	Reach func(last string) webhookv1.WebhookClientConfig
	Clock clock.PassiveClock
}

// Webhook enforces the host's ClusterResourceQuotas. Any number may serve one host.
type Webhook struct {
	Config
	cached client.Client
	census *census
	queue  workqueue.TypedRateLimitingInterface[reconcile.Request]
	// books has a *book for each quota, by name.
	books sync.Map
}

// Setup adds the controller of ClusterResourceQuotas to mgr.
func Setup(ctx context.Context, mgr manager.Manager, config Config) (*Webhook, error) {
	w := &Webhook{Config: config, cached: mgr.GetClient()}
	w.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](recountDelay, 15*time.Second))
	w.census = &census{life: ctx, client: config.Live, changed: func(namespace string) { w.changed(ctx, namespace) }, tallies: map[string]*tally{}}
	return w, builder.ControllerManagedBy(mgr).
		For(&v1alpha1.ClusterResourceQuota{}).
		Owns(&webhookv1.ValidatingWebhookConfiguration{}).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			SkipNameValidation:      new(true),
			NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
				return w.queue
			},
		}).
		Complete(w)
}

// quotas returns those that keep accepts, which is called with the census locked. They must not be changed.
func (w *Webhook) quotas(ctx context.Context, keep func(*v1alpha1.ClusterResourceQuota) bool) (kept []*v1alpha1.ClusterResourceQuota) {
	all := &v1alpha1.ClusterResourceQuotaList{}
	_ = w.cached.List(ctx, all, client.UnsafeDisableDeepCopy) // It fails only before the first reconcile, or after the last.
	w.census.mu.Lock()
	defer w.census.mu.Unlock()
	for i := range all.Items {
		if keep(&all.Items[i]) {
			kept = append(kept, &all.Items[i])
		}
	}
	return kept
}

// isOver first tries what needs no parsing, since every Gateway tenant has a quota.
func (c *census) isOver(quota *v1alpha1.ClusterResourceQuota, namespace string) bool {
	if !c.selects(labels.ValidatedSetSelector(quota.Spec.NamespaceSelector.MatchLabels), namespace) {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(&quota.Spec.NamespaceSelector)
	return err == nil && c.selects(selector, namespace)
}

// changed recounts the quotas that a namespace is under, or has just left. "" stands for all.
func (w *Webhook) changed(ctx context.Context, namespace string) {
	for _, quota := range w.quotas(ctx, func(quota *v1alpha1.ClusterResourceQuota) bool {
		return namespace == "" || w.census.isOver(quota, namespace) ||
			slices.ContainsFunc(quota.Status.Namespaces, func(counted v1alpha1.NamespaceUsage) bool { return counted.Namespace == namespace })
	}) {
		w.queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: quota.Name}}, recountDelay)
	}
}

// Reconcile implements reconcile.Reconciler.
func (w *Webhook) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, _ error) {
	quota := &v1alpha1.ClusterResourceQuota{}
	if err := w.cached.Get(ctx, request.NamespacedName, quota); err != nil || quota.DeletionTimestamp != nil {
		w.books.Delete(request.Name)
		return result, client.IgnoreNotFound(err)
	}
	// Counting says what is wrong with the spec. Until it is mended, the last registration stands.
	if _, err := metav1.LabelSelectorAsSelector(&quota.Spec.NamespaceSelector); err == nil && Check(corev1.ResourceList(quota.Spec.Hard)) == nil && !isTenants(quota) {
		if err := w.register(ctx, quota); err != nil {
			return result, err
		}
	}
	if len(quota.Status.Reservations) > 0 {
		result.RequeueAfter = expiryCheck
	}
	if err := w.submit(quota.Name, &entry{}); err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}
