package sharedlb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// cloudError is the provider's last word on a balancer, if that is a complaint that can be about this allocation.
// One that was there when the provider last succeeded is still served.
func cloudError(m member, a *allocation, events []corev1.Event) string {
	for _, ingress := range m.service.Status.LoadBalancer.Ingress {
		for _, port := range ingress.Ports {
			if port.Error != nil && a.holds(port.Port) {
				return *port.Error
			}
		}
	}
	var warning string
	var failed, succeeded time.Time
	for _, event := range events {
		at := cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
		if event.Series != nil {
			at = event.Series.LastObservedTime.Time
		}
		// The service controller says "Ensuring" before each try, and "Ensured" after one that has worked.
		if event.Type == corev1.EventTypeWarning && at.After(failed) {
			warning, failed = event.Reason+": "+event.Message, at
		} else if event.Type == corev1.EventTypeNormal && !strings.HasPrefix(event.Reason, "Ensuring") && at.After(succeeded) {
			succeeded = at
		}
	}
	if len(m.service.Status.LoadBalancer.Ingress) == 0 || failed.After(succeeded) && !failed.Before(a.Since.Time) && a.Since.After(succeeded) && !succeeded.IsZero() {
		return warning
	}
	return ""
}

// report is the one place that computes a claim's Ready. m is empty for one that is on no balancer.
func (c *Controller) report(ctx context.Context, claim *claim, m member, outcome error) error {
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: claim.object.GetGeneration()}
	var ingress []corev1.LoadBalancerIngress
	var ports []v1alpha1.SharedPort
	var complaint string
	if m.balancer != nil {
		events := &corev1.EventList{}
		if err := c.cache.List(ctx, events, client.MatchingFields{aboutIndex: string(m.service.UID)}); err != nil {
			return err
		}
		ports, complaint = m.find(claim.ref).Ports, cloudError(m, m.find(claim.ref), events.Items)
		for _, at := range m.service.Status.LoadBalancer.Ingress {
			ingress = append(ingress, corev1.LoadBalancerIngress{IP: at.IP, Hostname: at.Hostname})
		}
	}
	refused, isRefusal := errors.AsType[*refusal](outcome)
	switch {
	case isRefusal:
		ready.Reason, ready.Message = refused.reason, refused.message
	case outcome != nil:
		ready.Reason, ready.Message = v1alpha1.ReasonRetrying, outcome.Error()
	case complaint != "":
		ready.Reason, ready.Message = "ProviderError", complaint
	case len(ingress) == 0:
		ready.Reason, ready.Message = "Provisioning", "waiting for the provider to give the balancer an address"
	default:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, "Listening", "the ports are on the balancer"
	}
	if service, ok := claim.object.(*corev1.Service); ok {
		return c.reportOnService(ctx, service, ready, ingress)
	}
	before := claim.object.(*v1alpha1.SharedLoadBalancer)
	after := before.DeepCopy()
	meta.SetStatusCondition(&after.Status.Conditions, ready)
	var summary []string
	for _, port := range ports {
		summary = append(summary, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
	}
	after.Status.Address, after.Status.Ports, after.Status.Summary = "", ports, strings.Join(summary, ",")
	if len(ingress) > 0 {
		after.Status.Address = cmp.Or(ingress[0].IP, ingress[0].Hostname)
	}
	if equality.Semantic.DeepEqual(before.Status, after.Status) {
		return nil
	}
	return c.live.Status().Update(ctx, after)
}

// serviceReady is the type of a Service's condition, since others may set a Ready of their own.
const serviceReady = v1alpha1.SharedClass

func (c *Controller) reportOnService(ctx context.Context, before *corev1.Service, ready metav1.Condition, ingress []corev1.LoadBalancerIngress) error {
	after := before.DeepCopy()
	for i := range ingress {
		// Otherwise kube-proxy would take the address for this Service's own, on whatever ports it names.
		if ingress[i].IP != "" {
			ingress[i].IPMode = new(corev1.LoadBalancerIPModeProxy)
		}
	}
	after.Status.LoadBalancer.Ingress, ready.Type = ingress, serviceReady
	changed := meta.SetStatusCondition(&after.Status.Conditions, ready)
	if equality.Semantic.DeepEqual(before.Status, after.Status) {
		return nil
	}
	if err := c.live.Status().Update(ctx, after); err != nil || !changed || ready.Status == metav1.ConditionTrue || ready.Reason == "Provisioning" {
		return err
	}
	// "kubectl describe" shows a Service's events, and not its conditions.
	now := metav1.NewTime(c.clock.Now())
	return c.live.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: before.Namespace, GenerateName: before.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: kindService, Namespace: before.Namespace, Name: before.Name, UID: before.UID},
		Type:           corev1.EventTypeWarning, Reason: ready.Reason, Message: ready.Message,
		Source: corev1.EventSource{Component: "sublet"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}
