package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

const hostnameRetryInterval = 30 * time.Second

// applyGrants stops the host from serving the objects in namespace that the tenant's grants no longer cover, and
// resumes those that they cover again. These are the tenant's only objects, so it deletes none.
func (t *Tenant) applyGrants(ctx context.Context, namespace string) error {
	s := t.state.Load()
	ingressErr := t.applyIngressGrants(ctx, s, namespace)
	// Services keep their annotations until the Ingresses that rely on them have stopped.
	return errors.Join(ingressErr, t.applyServiceGrants(ctx, s, namespace, ingressErr == nil),
		t.applyPoolGrant(ctx, s, namespace), t.applyRouteGrants(ctx, s, namespace), t.pruneManualEndpoints(ctx, namespace))
}

func (t *Tenant) listIngressClasses(ctx context.Context) (translate.IngressClasses, error) {
	classes := &networkingv1.IngressClassList{}
	err := t.Client.List(ctx, classes)
	return classes.Items, err
}

// listBackends returns those backend Services of ingress that exist.
func (t *Tenant) listBackends(ctx context.Context, namespace string, ingress *networkingv1.Ingress) ([]corev1.Service, error) {
	all, names := &corev1.ServiceList{}, translate.ListIngressServices(ingress)
	err := t.Client.List(ctx, all, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(all.Items, func(service corev1.Service) bool { return !slices.Contains(names, service.Name) }), err
}

func (t *Tenant) applyIngressGrants(ctx context.Context, s *state, namespace string) error {
	list := &networkingv1.IngressList{}
	classes, err := t.listIngressClasses(ctx)
	if err := errors.Join(err, t.Client.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	for _, stored := range list.Items {
		err = errors.Join(err, t.applyGrantsToIngress(ctx, s, &stored, classes))
	}
	return err
}

func (t *Tenant) applyGrantsToIngress(ctx context.Context, s *state, stored *networkingv1.Ingress, classes translate.IngressClasses) error {
	backends, err := t.listBackends(ctx, stored.Namespace, stored)
	if err != nil {
		return err
	}
	updated := stored.DeepCopy()
	translate.RestoreIngress(updated)
	s.ApplyAnnotationGrants(&updated.ObjectMeta)
	s.MarkGrantedClass(updated, stored, classes)
	cause := errors.Join(s.CheckStoredIngressClass(updated, classes), s.CheckHostIngress(updated, classes, backends))
	if cause == nil && translate.IsWithdrawnIngress(stored) {
		cause = t.ClaimHostNames(s.Name, translate.IngressHosts(updated), false)
		t.retryClaimLater(stored.Namespace, cause)
	}
	if cause != nil {
		translate.WithdrawIngress(updated)
	}
	return t.storeChange(ctx, stored, updated, cause)
}

// retryClaimLater schedules another attempt for hostnames that are in use, since their release causes no event in namespace.
func (t *Tenant) retryClaimLater(namespace string, claimErr error) {
	if claimErr != nil {
		t.untended.AddAfter(namespace, hostnameRetryInterval)
	}
}

func (t *Tenant) applyServiceGrants(ctx context.Context, s *state, namespace string, moveAnnotations bool) (err error) {
	list := &corev1.ServiceList{}
	if err := t.Client.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, stored := range list.Items {
		if isSublets(&stored) {
			continue
		}
		updated := stored.DeepCopy()
		if moveAnnotations {
			s.ApplyAnnotationGrants(&updated.ObjectMeta)
		}
		cause := s.ApplyLoadBalancerGrants(updated)
		err = errors.Join(err, t.storeChange(ctx, &stored, updated, cause))
	}
	return err
}

func (t *Tenant) applyPoolGrant(ctx context.Context, s *state, namespace string) (err error) {
	list := &v1alpha1.SharedLoadBalancerList{}
	if err := t.Client.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, stored := range list.Items {
		updated := stored.DeepCopy()
		if delete(updated.Annotations, v1alpha1.WithdrawnAnnotation); s.Spec.Network.SharedLoadBalancers == nil {
			metav1.SetMetaDataAnnotation(&updated.ObjectMeta, v1alpha1.WithdrawnAnnotation, "true")
		}
		err = errors.Join(err, t.storeChange(ctx, &stored, updated, nil)) // Its Ready condition has the cause.
	}
	return err
}

func (t *Tenant) applyRouteGrants(ctx context.Context, s *state, namespace string) (err error) {
	for _, resource := range listRouteResources() {
		crd := s.crd(resource + "." + gatewayv1.GroupName)
		if crd == nil || !s.isHostCRD(crd.Name) {
			continue
		}
		list := (&translate.SharedKind{CRD: crd}).List()
		err = errors.Join(err, t.Live.List(ctx, list, client.InNamespace(namespace)))
		for _, stored := range list.Items {
			err = errors.Join(err, t.applyGrantsToRoute(ctx, s, &stored))
		}
	}
	return err
}

// applyGrantsToRoute detaches a route by renaming its parents.
func (t *Tenant) applyGrantsToRoute(ctx context.Context, s *state, stored *unstructured.Unstructured) error {
	encoded, err := stored.MarshalJSON()
	if err != nil {
		return err
	}
	hostnames, updated := readRouteHostnames(encoded), stored.DeepCopy()
	if len(s.Spec.Network.Hosts) == 0 { // An earlier release admitted routes with no hostname, and no grant has been narrowed.
		hostnames = slices.DeleteFunc(hostnames, func(hostname string) bool { return hostname == "" })
	}
	renameParents(updated, translate.RestoreName)
	cause := s.CheckHosts(hostnames)
	if cause == nil && !equality.Semantic.DeepEqual(stored, updated) {
		cause = t.ClaimHostNames(s.Name, hostnames, false)
		t.retryClaimLater(stored.GetNamespace(), cause)
	}
	if cause != nil {
		renameParents(updated, translate.WithdrawName)
	}
	return t.storeChange(ctx, stored, updated, cause)
}

func renameParents(route *unstructured.Unstructured, rename func(string) string) {
	field, _, _ := unstructured.NestedFieldNoCopy(route.Object, "spec", "parentRefs") // A route may have none.
	parents, _ := field.([]translate.JSON)
	for _, item := range parents {
		if parent, isObject := item.(map[string]translate.JSON); isObject {
			name, _ := parent["name"].(string)
			parent["name"] = rename(name)
		}
	}
}

// storeChange writes updated if it differs from stored. It then records cause, unless that is nil, as an Event.
func (t *Tenant) storeChange(ctx context.Context, stored, updated client.Object, cause error) error {
	if equality.Semantic.DeepEqual(stored, updated) {
		return nil
	}
	kind, err := t.Client.GroupVersionKindFor(stored)
	if err != nil {
		return err
	}
	live := &metav1.PartialObjectMetadata{} // The cache has no managed fields.
	live.SetGroupVersionKind(kind)
	if err := t.Live.Get(ctx, client.ObjectKeyFromObject(stored), live); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := t.Live.Update(ctx, updated); err != nil {
		return client.IgnoreNotFound(fmt.Errorf("applying the tenant's grants to %s %s/%s: %w", kind.Kind, stored.GetNamespace(), stored.GetName(), err))
	}
	if err := t.restoreManagedFields(ctx, updated, live.ManagedFields); err != nil || cause == nil {
		return client.IgnoreNotFound(err)
	}
	now := metav1.Now()
	return t.Live.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: stored.GetNamespace(), GenerateName: stored.GetName() + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: stored.GetNamespace(), Name: stored.GetName(), UID: stored.GetUID()},
		Type:           corev1.EventTypeWarning, Reason: "Withdrawn", Message: "The host does not serve this object: " + cause.Error(),
		Source: corev1.EventSource{Component: "sublet"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}

// restoreManagedFields gives the fields of object back to the managers in entries. Otherwise the tenant's next
// server-side apply would conflict with Sublet's update, and could not remove a moved annotation.
func (t *Tenant) restoreManagedFields(ctx context.Context, object client.Object, entries []metav1.ManagedFieldsEntry) error {
	if len(entries) == 0 {
		return nil
	}
	encoded, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	for key := range object.GetAnnotations() {
		otherKey, isMoved := translate.FromOwnKey(key)
		if !isMoved {
			otherKey = translate.OwnKey(key)
		}
		if _, exists := object.GetAnnotations()[otherKey]; !exists {
			encoded = bytes.ReplaceAll(encoded, []byte(strconv.Quote("f:"+otherKey)), []byte(strconv.Quote("f:"+key)))
		}
	}
	return t.Live.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"managedFields": %s}}`, encoded)))
}
