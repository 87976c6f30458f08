package syncer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

const reasonHostRefused = "HostRefused"

// refused is Sublet's own verdict on an object.
type refused struct{ error }

func refusal(err error) error {
	if err == nil {
		return nil
	}
	return refused{err}
}

// isRefusal reports whether an object was judged, as opposed to the host failing to answer.
func isRefusal(err error) bool {
	return isOwnRefusal(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// isOwnRefusal excludes the host's errors, which can also mean that the server lacks a permission.
func isOwnRefusal(err error) bool {
	_, isOwn := errors.AsType[refused](err)
	return isOwn
}

// explain words the host's error in the tenant's names.
func (t *Tenant) explain(ctx context.Context, object client.Object, err error) string {
	return t.restorer(ctx, object, new(t.translator().Meta(object)))(err.Error())
}

func (t *Tenant) restorer(ctx context.Context, object, host metav1.Object) func(string) string {
	names := sync.OnceValue(func() *strings.Replacer { return translate.Restorer(object, host) })
	return func(message string) string {
		if message == "" {
			return ""
		}
		return t.translator().HideNodes(names().Replace(message), func() []corev1.Node { return t.hostNodes(ctx) })
	}
}

// hostError is what the tenant's own request fails with.
func (t *Tenant) hostError(ctx context.Context, resource string, object client.Object, err error) error {
	var status *apierrors.StatusError
	switch {
	case apierrors.IsInvalid(err) && errors.As(err, &status):
		refusal := *status.ErrStatus.DeepCopy()
		refusal.Message = t.explain(ctx, object, err)
		if refusal.Details != nil {
			refusal.Details.Name = object.GetName()
		}
		return &apierrors.StatusError{ErrStatus: refusal}
	case isRefusal(err):
		return apierrors.NewForbidden(corev1.Resource(resource), object.GetName(), fmt.Errorf("the host cluster refused it: %s", t.explain(ctx, object, err)))
	default:
		return apierrors.NewServiceUnavailable("the host cluster did not take the request: " + t.explain(ctx, object, err))
	}
}

// warn records an Event on a tenant's object. Repeats share one Event.
func (t *Tenant) warn(ctx context.Context, object client.Object, reason, message string) {
	now := metav1.NewTime(t.host.Clock.Now())
	kind, _ := t.host.Client.GroupVersionKindFor(object) // Every synced kind is in the scheme.
	err := t.writeEvent(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: translate.Name(reason+string(object.GetUID()), object.GetName())},
		InvolvedObject: corev1.ObjectReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()},
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        message,
		Source:         corev1.EventSource{Component: "sublet"},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	})
	if err != nil && !isStale(err) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot record an Event", "object", klog.KObj(object), "message", message)
	}
}
