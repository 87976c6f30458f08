package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// finalizerWait is how long the host's controllers get for their finalizers on a deleted tenant's built-in objects.
const finalizerWait = time.Minute

// Unblock takes off the finalizers that keep a deleted tenant's namespace or CRD. The
// operators that would have done so have gone with the tenant.
func (g *Gateway) Unblock(ctx context.Context, object client.Object, deleted time.Duration) error {
	err := g.release(ctx, object.DeepCopyObject().(client.Object))
	switch object := object.(type) {
	case *extensionsv1.CustomResourceDefinition:
		for _, version := range object.Spec.Versions {
			err = errors.Join(err, g.releaseAll(ctx, schema.GroupVersionKind{Group: object.Spec.Group, Version: version.Name, Kind: object.Spec.Names.Kind}, ""))
		}
	case *corev1.Namespace:
		if i := slices.IndexFunc(object.Spec.Finalizers, func(name corev1.FinalizerName) bool { return name != corev1.FinalizerKubernetes }); i >= 0 {
			edited := object.DeepCopy()
			edited.Spec.Finalizers = slices.Delete(edited.Spec.Finalizers, i, i+1)
			err = errors.Join(err, g.Live.SubResource("finalize").Update(ctx, edited))
		}
		for resource := range g.resources {
			if kind, unknown := g.Live.RESTMapper().KindFor(resource.WithVersion("")); deleted > finalizerWait && unknown == nil {
				err = errors.Join(err, g.releaseAll(ctx, kind, object.Name))
			}
		}
	}
	return err
}

func (g *Gateway) releaseAll(ctx context.Context, kind schema.GroupVersionKind, namespace string) error {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := g.Live.List(ctx, list, client.InNamespace(namespace))
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) { // That version is not served.
		return nil
	}
	for _, item := range list.Items {
		item.SetGroupVersionKind(kind)
		err = errors.Join(err, g.release(ctx, &item))
	}
	return err
}

// release leaves Kubernetes' own finalizers, which guard volumes and load balancers.
func (g *Gateway) release(ctx context.Context, object client.Object) error {
	patch, count := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{}), len(object.GetFinalizers())
	object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(name string) bool {
		return !slices.Contains([]string{
			metav1.FinalizerDeleteDependents, metav1.FinalizerOrphanDependents, extensionsv1.CustomResourceCleanupFinalizer,
			"kubernetes.io/pvc-protection", "service.kubernetes.io/load-balancer-cleanup", resourcev1.Finalizer,
		}, name)
	}))
	if len(object.GetFinalizers()) == count {
		return nil
	}
	return client.IgnoreNotFound(g.Live.Patch(ctx, object, patch))
}
