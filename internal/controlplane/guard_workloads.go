package controlplane

import (
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/apps"
	"k8s.io/kubernetes/pkg/apis/autoscaling"

	"github.com/sublet-dev/sublet/internal/quota"
)

// checkWorkload denies a write that would make a controller allocate more memory than the tenant's limits allow.
func (c *Cluster) checkWorkload(a admission.Attributes) error {
	limits := c.spec.Load().Limits
	switch object := a.GetObject().(type) {
	case *apps.StatefulSet, *apps.DaemonSet:
		versioned, err := legacyscheme.Scheme.ConvertToVersion(object, appsv1.SchemeGroupVersion)
		if err != nil {
			return err
		}
		var old runtime.Object
		if a.GetOperation() == admission.Update {
			if old, err = legacyscheme.Scheme.ConvertToVersion(a.GetOldObject(), appsv1.SchemeGroupVersion); err != nil {
				return err
			}
		}
		return quota.CheckWorkload(versioned, old, limits)
	case *autoscaling.Scale:
		old, isUpdate := a.GetOldObject().(*autoscaling.Scale)
		if !isUpdate || a.GetResource().GroupResource() != apps.Resource("statefulsets") {
			return nil
		}
		set, err := c.informers.Apps().V1().StatefulSets().Lister().StatefulSets(a.GetNamespace()).Get(a.GetName())
		if err != nil {
			return err
		}
		return quota.CheckScale(set, object.Spec.Replicas, old.Spec.Replicas, limits)
	}
	return nil
}
