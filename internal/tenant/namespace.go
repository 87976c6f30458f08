package tenant

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// foreignRecheck is for namespaces that are not Sublet's, which it does not watch.
const foreignRecheck = 10 * time.Second

func (s *scope) owns(namespace *corev1.Namespace) bool { return s.names().Owns(namespace) }

func (s *scope) ensureNamespace(ctx context.Context) error {
	_, err := s.ensureOwnNamespace(ctx, s.tenant.HostNamespaceName(), func(namespace *corev1.Namespace) {
		s.names().MarkNamespace(namespace)
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, crdUIDAnnotation, formatCRDMark(s.crdUID, namespace.Name))
	})
	if _, known := errors.AsType[*notReady](err); known {
		s.recheckIn(foreignRecheck)
	}
	return err
}

// ensureOwnNamespace never adopts one: deleting the Tenant would delete what is in it.
func (s *scope) ensureOwnNamespace(ctx context.Context, name string, mark func(*corev1.Namespace)) (*corev1.Namespace, error) {
	return ensure(ctx, s, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, func(namespace *corev1.Namespace) error {
		if namespace.UID != "" && !s.owns(namespace) {
			return &notReady{v1alpha1.ReasonNamespaceTaken, fmt.Sprintf(
				"The host namespace %s exists and was not made for this Tenant. Remove it, or create the Tenant with another spec.hostNamespace.name.", name)}
		}
		// A Gateway tenant's reconcile must go on, to let go of it.
		if namespace.DeletionTimestamp != nil && !metav1.HasLabel(namespace.ObjectMeta, translate.ViewLabel) {
			return &notReady{v1alpha1.ReasonRetrying, fmt.Sprintf("The host namespace %s is being deleted, and will be made again.", name)}
		}
		mark(namespace)
		return nil
	})
}

// deleteOwned deletes one of the tenant's host objects. It first marks a namespace, since the host's policy denies deleting any other.
func (s *scope) deleteOwned(ctx context.Context, object client.Object) error {
	if namespace, ok := object.(*corev1.Namespace); ok && !metav1.HasAnnotation(namespace.ObjectMeta, v1alpha1.AllowDeletionAnnotation) {
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, v1alpha1.AllowDeletionAnnotation, "true")
		if err := s.Live.Update(ctx, namespace); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return client.IgnoreNotFound(s.Live.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
}

// deleteNamespace succeeds once the namespace, and so every pod, is gone.
func (s *scope) deleteNamespace(ctx context.Context) error {
	namespace := &corev1.Namespace{}
	if err := s.Live.Get(ctx, client.ObjectKey{Name: s.tenant.HostNamespaceName()}, namespace); err != nil || !s.owns(namespace) {
		return client.IgnoreNotFound(err)
	}
	if namespace.DeletionTimestamp == nil {
		if err := s.deleteOwned(ctx, namespace); err != nil {
			return fmt.Errorf("deleting the host namespace %s: %w", namespace.Name, err)
		}
	}
	s.recheckIn(foreignRecheck) // In case it has lost the label that it is watched by.
	message := fmt.Sprintf("Waiting for the host to delete the namespace %s.", namespace.Name)
	for _, condition := range namespace.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			message += " " + condition.Message + "."
		}
	}
	return &notReady{v1alpha1.ReasonDeleting, message}
}
