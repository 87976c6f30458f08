package translate

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Event is the tenant's copy of a host event about the host copy of object.
func (t *Tenant) Event(event *corev1.Event, object metav1.Object, restore func(message string) string) *corev1.Event {
	involved := event.InvolvedObject
	involved.Namespace, involved.Name, involved.UID, involved.ResourceVersion = object.GetNamespace(), object.GetName(), object.GetUID(), ""
	// The scheduler writes the newer kind of event, which has other fields for these.
	first, last, count := event.FirstTimestamp, event.LastTimestamp, max(event.Count, 1)
	if first.IsZero() {
		first = metav1.NewTime(event.EventTime.Time).Rfc3339Copy()
		last = first
	}
	if series := event.Series; series != nil {
		last, count = metav1.NewTime(series.LastObservedTime.Time).Rfc3339Copy(), series.Count
	}
	// A provisioner names itself after its pod, or its node.
	component, _, _ := strings.Cut(cmp.Or(event.Source.Component, event.ReportingController), "_")
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: involved.Namespace, Name: readable(involved.Name, string(event.UID))},
		InvolvedObject: involved,
		Type:           event.Type,
		Reason:         event.Reason,
		Message:        restore(event.Message),
		Source:         corev1.EventSource{Component: component, Host: t.NodeName(event.Source.Host)},
		FirstTimestamp: first,
		LastTimestamp:  last,
		Count:          count,
	}
}

// IsHelperNoise reports whether an event only says that Sublet's own container did its job.
func IsHelperNoise(event *corev1.Event) bool {
	name, isInit := strings.CutPrefix(event.InvolvedObject.FieldPath, "spec.initContainers{")
	return event.Type == corev1.EventTypeNormal && isInit && IsHelperContainer(strings.TrimSuffix(name, "}"))
}
