package quota

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// ServeHTTP answers an AdmissionReview for the quota that the path ends in.
func (w *Webhook) ServeHTTP(response http.ResponseWriter, r *http.Request) {
	(&admission.Webhook{Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
		// The webhook configuration of a deleted quota remains until it is garbage-collected.
		if err := w.Admit(ctx, path.Base(r.URL.Path), request); client.IgnoreNotFound(err) != nil {
			return admission.Denied(err.Error())
		}
		return admission.Allowed("")
	})}).ServeHTTP(response, r)
}

// Admit reserves room for a write in one quota, or says why there is none. It fails with NotFound if the quota does not exist.
func (w *Webhook) Admit(ctx context.Context, name string, request admission.Request) error {
	quota := &v1alpha1.ClusterResourceQuota{}
	err := w.cached.Get(ctx, client.ObjectKey{Name: name}, quota)
	if err != nil {
		err = w.Live.Get(ctx, client.ObjectKey{Name: name}, quota)
	}
	if err != nil {
		return fmt.Errorf("reading ClusterResourceQuota %q: %w", name, err)
	}
	charge := w.chargeObject
	if request.Resource.Group == "" && request.Resource.Resource == namespaces {
		charge = w.chargeNamespace
	}
	r, err := charge(quota, request)
	if err != nil || len(limited(r.Amount, corev1.ResourceList(quota.Spec.Hard))) == 0 {
		return err
	}
	// The host asks all of a namespace's quotas at once. Room reserved for a write
	// that another refuses would be held until it expires.
	for _, other := range w.quotas(ctx, func(other *v1alpha1.ClusterResourceQuota) bool {
		return other.Name != name && w.census.isOver(other, r.Namespace)
	}) {
		if err := ledgerOf(other).reserve(r, true); err != nil {
			return err
		}
	}
	return w.submit(name, &entry{reservation: r, dryRun: ptr.Deref(request.DryRun, false)})
}

func (w *Webhook) chargeObject(quota *v1alpha1.ClusterResourceQuota, request admission.Request) (none v1alpha1.Reservation, _ error) {
	hard, isCreate := corev1.ResourceList(quota.Spec.Hard), request.Operation == admissionv1.Create
	m, ok := meterOf(metersFor(hard), schema.GroupResource{Group: request.Resource.Group, Resource: request.Resource.Resource}, request.SubResource, isCreate)
	if !ok {
		return none, nil
	}
	object, _, err := w.census.example(m)
	if err != nil {
		return none, err
	}
	var old runtime.Object
	if !isCreate {
		old = object.DeepCopyObject()
		err = json.Unmarshal(request.OldObject.Raw, old)
	}
	if err := errors.Join(err, json.Unmarshal(request.Object.Raw, object)); err != nil {
		return none, err
	}
	if isTenants(quota) {
		hard = nil // Its containers are given the figures that they lack.
	}
	amount, err := m.added(hard, object, old)
	if err != nil {
		return none, fmt.Errorf("failed quota: %s: %w", quota.Name, err)
	}
	return newReservation(m.resource(), object, old, amount, w.Clock.Now())
}

// chargeNamespace charges a namespace that comes under the quota with all that it holds.
func (w *Webhook) chargeNamespace(quota *v1alpha1.ClusterResourceQuota, request admission.Request) (none v1alpha1.Reservation, _ error) {
	object, old := &corev1.Namespace{}, &corev1.Namespace{}
	selector, err := metav1.LabelSelectorAsSelector(&quota.Spec.NamespaceSelector)
	if err := errors.Join(err, json.Unmarshal(request.Object.Raw, object), json.Unmarshal(request.OldObject.Raw, old)); err != nil {
		return none, err
	}
	if selector.Matches(labels.Set(old.Labels)) || !selector.Matches(labels.Set(object.Labels)) {
		return none, nil
	}
	amount, err := w.census.survey(object.Name, metersFor(corev1.ResourceList(quota.Spec.Hard)))
	if err != nil {
		return none, fmt.Errorf("the quota %s cannot be checked now: %w", quota.Name, err)
	}
	return newReservation(namespaces, object, old, amount, w.Clock.Now())
}
