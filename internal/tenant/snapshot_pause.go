package tenant

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/klog/v2"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// A pause is a lease: an annotation on the Tenant with an ID in its key and the expiry time as its value.
// Each copy has its own and renews it, so the tenant resumes after the last copy, even if the server is killed.
const (
	pauseAnnotationPrefix = "pause.sublet.dev/"
	pauseLeaseDuration    = time.Minute
	pauseRenewInterval    = pauseLeaseDuration / 4
)

// applyPause follows decideSleep. While a lease is valid, the tenant sleeps and no request wakes it.
func (s *scope) applyPause(ctx context.Context) error {
	var ids []string
	for key, value := range s.tenant.Annotations {
		id, isLease := strings.CutPrefix(key, pauseAnnotationPrefix)
		if !isLease {
			continue
		}
		if expiry, err := time.Parse(time.RFC3339Nano, value); err == nil && expiry.After(s.Clock.Now()) {
			ids = append(ids, id)
			s.recheckIn(max(expiry.Sub(s.Clock.Now()), firstRetry))
		} else if err := s.annotate(ctx, s.tenant.DeepCopy(), key, nil); err != nil {
			return err
		}
	}
	condition := metav1.Condition{Type: v1alpha1.ConditionPaused}
	if len(ids) > 0 {
		slices.Sort(ids)
		s.asleep, condition.Status, condition.Reason = true, metav1.ConditionTrue, "CopyingVolumes"
		condition.Message = "The cluster is stopped, and no request wakes it, until these copies of its volumes end: " + strings.Join(ids, ", ")
	}
	s.conditions = append(s.conditions, condition)
	s.instance.door.mu.Lock()
	defer s.instance.door.mu.Unlock()
	s.instance.door.paused = len(ids) > 0
	return nil
}

// pauseTenant returns once the tenant is stopped and its pods are being deleted. The caller must call resume, even after an error.
func (r *Reconciler) pauseTenant(ctx context.Context, tenant *v1alpha1.Tenant) (resume func(), _ error) {
	id, logger := rand.String(10), klog.FromContext(ctx).WithValues("tenant", tenant.Name)
	renewLease := func(ctx context.Context) error {
		return r.annotate(ctx, tenant.DeepCopy(), pauseAnnotationPrefix+id, new(r.Clock.Now().Add(pauseLeaseDuration).UTC().Format(time.RFC3339Nano)))
	}
	renewalCtx, stopRenewal := context.WithCancel(ctx)
	var renewal sync.WaitGroup
	renewal.Go(func() {
		for ticks := time.Tick(pauseRenewInterval); ; {
			select {
			case <-renewalCtx.Done():
				return
			case <-ticks:
			}
			if err := renewLease(renewalCtx); err != nil && renewalCtx.Err() == nil {
				logger.Error(err, "Cannot renew a pause; the copy fails if it expires and a pod starts")
			}
		}
	})
	resume = func() {
		stopRenewal()
		renewal.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err := r.annotate(ctx, tenant.DeepCopy(), pauseAnnotationPrefix+id, nil); err != nil {
			logger.Error(err, "Cannot end a pause; it expires by itself", "within", pauseLeaseDuration)
		}
	}
	if err := renewLease(ctx); err != nil {
		return resume, fmt.Errorf("pausing tenant %q: %w", tenant.Name, err)
	}
	return resume, r.waitForTenant(ctx, tenant, podWait, func(live *v1alpha1.Tenant) bool {
		return strings.Contains(getCondition(live, v1alpha1.ConditionPaused).Message, id) && getCondition(live, v1alpha1.ConditionReady).Reason == v1alpha1.ReasonAsleep
	})
}
