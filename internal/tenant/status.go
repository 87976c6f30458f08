package tenant

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
)

const longestCacheLag = time.Minute

// notReady is a state that trying again at once would not change.
type notReady struct{ reason, message string }

func (n *notReady) Error() string { return n.message }

// conclude has write report the outcome of a reconcile, and says when the next is due.
func (s *scope) conclude(ctx context.Context, outcome error, write func(context.Context, *v1alpha1.TenantStatus) error) (reconcile.Result, error) {
	switch {
	case ctx.Err() != nil || isDoomed(s.tenant) && outcome == nil:
		return reconcile.Result{}, nil //nolint:nilerr // If the server is stopping, the Tenant is not at fault.
	case errors.Is(outcome, errUnreported):
		return reconcile.Result{RequeueAfter: s.recheck}, nil
	}
	if err := write(ctx, s.status(outcome)); err != nil {
		return reconcile.Result{}, errors.Join(outcome, err)
	}
	if _, known := errors.AsType[*notReady](outcome); known || outcome == nil {
		return reconcile.Result{RequeueAfter: s.recheck}, nil
	}
	return reconcile.Result{}, outcome
}

// status is the one place that computes Ready.
func (s *scope) status(outcome error) *v1alpha1.TenantStatus {
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: s.tenant.Generation}
	if state, ok := errors.AsType[*notReady](outcome); ok {
		ready.Reason, ready.Message = state.reason, state.message
	} else if outcome != nil {
		ready.Reason, ready.Message = v1alpha1.ReasonRetrying, outcome.Error()
	} else if s.asleep {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, v1alpha1.ReasonAsleep, "The cluster is asleep. A user's request wakes it."
	} else if why := s.unprovisioned(); why != nil {
		ready.Reason, ready.Message = why.Reason, why.Message
	} else {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, v1alpha1.ReasonRunning, "The cluster is running."
	}
	if outcome == nil && s.tenant.DeletionTimestamp != nil {
		ready.Message += " It has been deleted, and goes once spec.protected is taken off."
	}
	if outcome == nil && s.tenant.Spec.Access.OIDC && s.Company == nil {
		ready.Message += " Nobody can sign in with OIDC, since the server has not been given an issuer."
	}
	s.announce(ready)
	updated := s.tenant.DeepCopy()
	updated.Status.ObservedGeneration = s.tenant.Generation
	for _, condition := range append(s.conditions, ready, stalled(ready)) {
		if condition.ObservedGeneration = s.tenant.Generation; condition.Status == "" {
			meta.RemoveStatusCondition(&updated.Status.Conditions, condition.Type)
		} else {
			meta.SetStatusCondition(&updated.Status.Conditions, condition)
		}
	}
	if outcome == nil {
		updated.Status.HostNamespace = s.tenant.HostNamespaceName()
		updated.Status.Endpoint, updated.Status.PortForward = s.endpoint(), s.Endpoint().PortForward
		switch {
		case s.isGateway():
			updated.Status.KubernetesVersion = s.HostVersion
		case s.delegates(s.tenant):
			updated.Status.KubernetesVersion = cmp.Or(s.version, updated.Status.KubernetesVersion)
		default:
			updated.Status.KubernetesVersion = controlplane.ServedVersion()
		}
		if !s.lone || s.isStandalone() {
			s.reportIsolation(&updated.Status)
		}
		if !s.lastUsed.IsZero() {
			updated.Status.LastUsed = new(metav1.NewTime(s.lastUsed).Rfc3339Copy())
		}
		if !s.asleep {
			updated.Status.Quota = s.usage
		}
	}
	return &updated.Status
}

func (s *scope) writeStatus(ctx context.Context, status *v1alpha1.TenantStatus) error {
	if equality.Semantic.DeepEqual(s.tenant.Status, *status) {
		return nil
	}
	updated := s.tenant.DeepCopy()
	updated.Status = *status
	if err := s.Client.Status().Patch(ctx, updated, client.MergeFrom(s.tenant)); err != nil {
		return client.IgnoreNotFound(err)
	}
	s.written.Set(updated.Name, updated.ResourceVersion, longestCacheLag)
	return nil
}

// readTenant does not go by a cache that lacks the last status written. A status that is
// changed back would seem to need no write, and nothing would bring another look at it.
func (r *Reconciler) readTenant(ctx context.Context, key client.ObjectKey) (*v1alpha1.Tenant, error) {
	cached, live := &v1alpha1.Tenant{}, &v1alpha1.Tenant{}
	err := r.Client.Get(ctx, key, cached)
	if written, ok := r.written.Get(key.Name); ok && err == nil {
		if order, _ := resourceversion.CompareResourceVersion(cached.ResourceVersion, written.(string)); order < 0 {
			return live, r.Live.Get(ctx, key, live)
		}
	}
	return cached, err
}

// announce makes an Event of each change of state.
func (s *scope) announce(ready metav1.Condition) {
	kind := corev1.EventTypeNormal
	if ready.Status != metav1.ConditionTrue && !slices.Contains([]string{v1alpha1.ReasonStarting, v1alpha1.ReasonProvisioning, v1alpha1.ReasonDeleting, v1alpha1.ReasonRestoring}, ready.Reason) {
		kind = corev1.EventTypeWarning
	}
	if last := meta.FindStatusCondition(s.tenant.Status.Conditions, v1alpha1.ConditionReady); last == nil || last.Reason != ready.Reason {
		s.events.Eventf(s.tenant, nil, kind, ready.Reason, "Reconcile", "%.250s", ready.Message)
	}
}

// Enforcement says whether the host has been seen to enforce NetworkPolicies.
func (r *Reconciler) Enforcement() metav1.Condition {
	if condition := r.enforcement.Load(); condition != nil {
		return *condition
	}
	return unproven(reasonProbing, "A pod is finding out whether the host enforces NetworkPolicies.")
}

func (s *scope) reportIsolation(status *v1alpha1.TenantStatus) {
	isolated, last := s.Enforcement(), meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionNetworkIsolated)
	switch {
	case s.isOpen():
		isolated.Status, isolated.Reason, isolated.Message = metav1.ConditionFalse, string(v1alpha1.NetworkOpen), "spec.isolation.network is Open."
	case isolated.Status == metav1.ConditionTrue && s.isStandalone() && !s.getBoundarySettings().RestrictIngress:
		isolated.Status, isolated.Reason = metav1.ConditionFalse, "EgressOnly"
		isolated.Message += " Only this cluster's egress is restricted: other tenants' pods that may leave their own can connect to its pods. " +
			"To restrict ingress, allow its ServiceAccount to list nodes."
	case isolated.Reason == reasonProbing && last != nil && last.Reason != string(v1alpha1.NetworkOpen):
		return // The last verdict stands through a restart.
	}
	meta.SetStatusCondition(&status.Conditions, isolated)
}
