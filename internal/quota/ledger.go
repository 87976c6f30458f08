package quota

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// reservedFor outlasts a write: an API server gives one up after 34 seconds.
const reservedFor = 45 * time.Second

// ledger is one quota's books.
type ledger struct {
	name         string
	hard, used   corev1.ResourceList
	reservations []v1alpha1.Reservation
}

// newReservation is for a write of object that adds amount. old is nil for a create.
func newReservation(resource string, object, old runtime.Object, amount corev1.ResourceList, now time.Time) (v1alpha1.Reservation, error) {
	written, err := meta.Accessor(cmp.Or(old, object))
	if err != nil {
		return v1alpha1.Reservation{}, err
	}
	r := v1alpha1.Reservation{
		Resource: resource, Namespace: written.GetNamespace(), Name: written.GetName(), UID: written.GetUID(),
		Amount: amount, Expires: metav1.NewTime(now.Add(reservedFor)),
	}
	if old != nil {
		r.Base = written.GetResourceVersion()
	}
	return r, nil
}

// limited is the part of an amount that a quota has a limit for.
func limited(amount, hard corev1.ResourceList) corev1.ResourceList {
	return quotav1.RemoveZeros(quotav1.Mask(amount, quotav1.ResourceNames(hard)))
}

// sameWrite is for those that replace one version. Only one can succeed, so they share their room.
func sameWrite(a, b v1alpha1.Reservation) bool { return a.UID == b.UID && a.Base == b.Base }

// reserve holds room for a write, or says why there is none.
func (l *ledger) reserve(r v1alpha1.Reservation, dryRun bool) error {
	r.Amount = limited(r.Amount, l.hard)
	taken, same := l.used, -1
	for i, other := range l.reservations {
		if sameWrite(other, r) {
			same = i
		} else {
			taken = quotav1.Add(taken, other.Amount)
		}
	}
	if fits, over := quotav1.LessThanOrEqual(quotav1.Mask(quotav1.Add(taken, r.Amount), quotav1.ResourceNames(r.Amount)), l.hard); !fits {
		return fmt.Errorf("exceeded quota: %s, requested: %s, used: %s, limited: %s", l.name, show(r.Amount, over), show(taken, over), show(l.hard, over))
	}
	switch {
	case dryRun || len(r.Amount) == 0:
	case same >= 0:
		r.Amount = quotav1.Max(r.Amount, l.reservations[same].Amount)
		l.reservations[same] = r
	default:
		l.reservations = append(l.reservations, r)
	}
	return nil
}

func show(amounts corev1.ResourceList, names []corev1.ResourceName) string {
	var parts []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		parts = append(parts, fmt.Sprintf("%s=%s", name, new(amounts[name])))
	}
	return strings.Join(parts, ",")
}

// report has a figure for each limit, and sums up the three that are nearest to being reached.
func report(hard, used corev1.ResourceList) v1alpha1.QuotaUsage {
	usage := v1alpha1.QuotaUsage{Hard: hard, Used: corev1.ResourceList{}}
	share := map[corev1.ResourceName]float64{}
	for name, limit := range hard {
		amount := used[name]
		if usage.Used[name] = amount; !amount.IsZero() {
			share[name] = amount.AsApproximateFloat64() / limit.AsApproximateFloat64()
		} else if name == corev1.ResourcePods {
			share[name] = math.SmallestNonzeroFloat64
		}
	}
	names := slices.SortedFunc(maps.Keys(hard), func(a, b corev1.ResourceName) int { return cmp.Or(cmp.Compare(share[b], share[a]), cmp.Compare(a, b)) })
	var parts []string
	for i, name := range names[:min(len(names), 3)] {
		if i == 0 || share[name] > 0 {
			parts = append(parts, fmt.Sprintf("%s: %s/%s", name, new(usage.Used[name]), new(hard[name])))
		}
	}
	usage.Summary = strings.Join(parts, ", ")
	return usage
}
