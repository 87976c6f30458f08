package quota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// commitTimeout is below the ten seconds that the host waits for a webhook.
const commitTimeout = 8 * time.Second

// entry is a write that asks a quota for room.
type entry struct {
	reservation v1alpha1.Reservation
	dryRun      bool
	// done and outcome are guarded by the book's committing.
	done    bool
	outcome error
}

// book gathers the entries for one quota, so that they share a write of its status.
type book struct {
	committing sync.Mutex
	mu         sync.Mutex
	pending    []*entry
}

func (w *Webhook) book(name string) *book {
	b, _ := w.books.LoadOrStore(name, &book{})
	return b.(*book)
}

// submit returns once the entry is in the quota's status, or with why it is not. An empty entry only recounts.
func (w *Webhook) submit(name string, e *entry) error {
	b := w.book(name)
	b.mu.Lock()
	b.pending = append(b.pending, e)
	b.mu.Unlock()

	b.committing.Lock()
	defer b.committing.Unlock()
	if e.done {
		return e.outcome
	}
	b.mu.Lock()
	batch := b.pending
	b.pending = nil
	b.mu.Unlock()

	var err error
	_ = wait.PollUntilContextTimeout(w.census.life, 10*time.Millisecond, commitTimeout, true, func(ctx context.Context) (bool, error) {
		err = w.commit(ctx, name, batch)
		return !apierrors.IsConflict(err) && !errors.Is(err, errCounting), nil
	})
	for _, each := range batch {
		if each.done = true; err != nil {
			each.outcome = fmt.Errorf("the quota %s cannot be checked now: %w", name, err)
		}
	}
	return e.outcome
}

var errCounting = errors.New("its usage has not been counted yet")

// commit is a compare-and-swap: the status is written only if nobody has written it since it was read.
func (w *Webhook) commit(ctx context.Context, name string, batch []*entry) error {
	before := &v1alpha1.ClusterResourceQuota{}
	if err := w.Live.Get(ctx, client.ObjectKey{Name: name}, before); err != nil {
		return client.IgnoreNotFound(err)
	}
	quota := before.DeepCopy()
	countedAt, err := w.recount(ctx, quota)
	if err != nil {
		return err
	}
	books := ledgerOf(quota)
	for _, e := range batch {
		e.outcome = books.reserve(e.reservation, e.dryRun)
	}
	if quota.Status.Reservations = books.reservations; equality.Semantic.DeepEqual(before.Status, quota.Status) {
		return nil
	}
	quota.Status.CountedAt = countedAt
	return client.IgnoreNotFound(w.Live.Status().Update(ctx, quota))
}

func ledgerOf(quota *v1alpha1.ClusterResourceQuota) *ledger {
	return &ledger{name: quota.Name, hard: corev1.ResourceList(quota.Spec.Hard), used: quota.Status.Used, reservations: quota.Status.Reservations}
}

// recount brings a quota's status up to date, unless it is ahead of this instance's tallies.
func (w *Webhook) recount(ctx context.Context, quota *v1alpha1.ClusterResourceQuota) (countedAt map[string]string, _ error) {
	hard, status, now := corev1.ResourceList(quota.Spec.Hard), &quota.Status, w.Clock.Now()
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, ObservedGeneration: quota.Generation, Reason: "Enforced", Message: "The quota is enforced."}
	selector, err := metav1.LabelSelectorAsSelector(&quota.Spec.NamespaceSelector)
	if err = errors.Join(err, Check(hard)); err != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, v1alpha1.ReasonInvalid, err.Error()
		meta.SetStatusCondition(&status.Conditions, ready)
		return status.CountedAt, nil //nolint:nilerr // The condition has it.
	}
	meters := append(metersFor(hard), counter(corev1.Resource(namespaces)))
	if err := w.census.follow(meters); err != nil {
		return nil, err
	}
	counted := w.census.count(quota, meters, selector, now)
	if counted == nil {
		if last := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); last == nil || last.ObservedGeneration != quota.Generation {
			return nil, errCounting
		}
		return status.CountedAt, nil
	}
	status.QuotaUsage, status.Namespaces = report(hard, counted.used), counted.namespaces
	status.Reservations = slices.DeleteFunc(counted.open, func(r v1alpha1.Reservation) bool { return now.After(r.Expires.Time) && w.census.failed(ctx, r) })
	meta.SetStatusCondition(&status.Conditions, ready)
	return counted.at, nil
}
