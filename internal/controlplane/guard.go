package controlplane

import (
	"context"
	"errors"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	"k8s.io/kubernetes/pkg/apis/networking"

	"github.com/sublet-dev/sublet/internal/controlplane/controllers"
)

const guardPlugin = "Sublet"

// guard holds the rules that the tenant's admin cannot relax. It validates, so
// it sees an object after the tenant's webhooks have changed it.
type guard struct{}

func (guard) Handles(operation admission.Operation) bool { return operation != admission.Connect }

// Admit comes after the tenant's LimitRanges and webhooks, so that their defaults win.
func (guard) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	c, err := clusterFrom(ctx)
	if err != nil {
		return err
	}
	if err := c.host.Review(ctx, a, o, ctx.Value(syncerKey{}) != nil); err != nil {
		return admission.NewForbidden(a, err)
	}
	if pod, ok := a.GetObject().(*core.Pod); ok && a.GetOperation() == admission.Create {
		c.fillInResources(pod)
	}
	return nil
}

func (guard) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	c, err := clusterFrom(ctx)
	if err != nil || ctx.Value(syncerKey{}) != nil {
		return err
	}
	if a.GetOperation() == admission.Delete {
		c.controllers.Use(c.ctx, controllers.Deletion)
	} else if err := c.chargeQuota(ctx, a); err != nil {
		return admission.NewForbidden(a, err)
	}
	if err := c.checkWorkload(a); err != nil {
		return admission.NewForbidden(a, err)
	}
	if err := c.askHost(ctx, a); err != nil {
		return admission.NewForbidden(a, err)
	}
	return nil
}

func (c *Cluster) askHost(ctx context.Context, a admission.Attributes) error {
	var concernsHost bool
	switch object := a.GetObject().(type) {
	case *unstructured.Unstructured:
		old, isUpdate := a.GetOldObject().(*unstructured.Unstructured)
		if needsHostCheck(a, object, isUpdate && hasSameBody(object, old)) {
			return c.host.Admit(ctx, object, a.IsDryRun())
		}
	case *core.Service:
		if len(object.Spec.ExternalIPs) > 0 {
			return errors.New("spec.externalIPs would capture other tenants' traffic; use a NodePort Service")
		}
		concernsHost = a.GetSubresource() == "" && object.DeletionTimestamp == nil
	case *core.Pod, *core.PersistentVolumeClaim:
		concernsHost = a.GetOperation() == admission.Create || a.GetSubresource() == "ephemeralcontainers"
	case *core.PersistentVolume:
		old, ok := a.GetOldObject().(*core.PersistentVolume)
		concernsHost = ok && old.Spec.PersistentVolumeReclaimPolicy != object.Spec.PersistentVolumeReclaimPolicy
	case *networking.Ingress:
		old, isUpdate := a.GetOldObject().(*networking.Ingress)
		concernsHost = needsHostCheck(a, object, isUpdate && equality.Semantic.DeepEqual(object.Spec, old.Spec))
	}
	if !concernsHost {
		return nil
	}
	object, err := legacyscheme.Scheme.ConvertToVersion(a.GetObject(), a.GetKind().GroupVersion())
	if err != nil {
		return err
	}
	return c.host.Admit(ctx, object, a.IsDryRun())
}

// needsHostCheck exempts a write to a subresource or to a terminating object only if it changes nothing that reaches the host.
// So a status can be written and a finalizer removed after a grant was narrowed. An Ingress's status update can change its annotations.
func needsHostCheck(a admission.Attributes, object metav1.Object, isBodyUnchanged bool) bool {
	old, isUpdate := a.GetOldObject().(metav1.Object)
	if !isUpdate || a.GetSubresource() == "" && object.GetDeletionTimestamp() == nil {
		return true
	}
	return !isBodyUnchanged || !maps.Equal(object.GetAnnotations(), old.GetAnnotations()) || !maps.Equal(object.GetLabels(), old.GetLabels())
}

// hasSameBody compares two custom resources without their metadata and status.
func hasSameBody(object, old *unstructured.Unstructured) bool {
	getBody := func(resource *unstructured.Unstructured) map[string]any {
		body := maps.Clone(resource.Object)
		delete(body, "metadata")
		delete(body, "status")
		return body
	}
	return equality.Semantic.DeepEqual(getBody(object), getBody(old))
}
