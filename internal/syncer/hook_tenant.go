package syncer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// Review implements controlplane.Host. Validation, quota and Admit all come after it.
func (t *Tenant) Review(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, bySyncer bool) error {
	if bySyncer {
		_, err := t.hookRequest(ctx, v1alpha1.HookToTenant, a, o)
		return err
	}
	// A copy of the host's may be deleted, as with its namespace, and then comes back.
	for _, side := range []runtime.Object{a.GetOldObject(), a.GetObject()} {
		if object, ok := side.(metav1.Object); ok && a.GetOperation() != admission.Delete && translate.IsShown(object) && object.GetDeletionTimestamp() == nil {
			return errReadOnly()
		}
	}
	readOnly := a.GetResource().GroupResource() == corev1.Resource("nodes") && !t.translator().OwnScheduler()
	var answered bool
	var err error
	if !readOnly || a.GetOperation() == admission.Update {
		answered, err = t.hookRequest(ctx, v1alpha1.HookRequest, a, o)
	}
	// A hook that allows a change to a node has to make it on the host.
	if err == nil && readOnly && !answered {
		return errors.New("nodes belong to the host cluster and are read-only here")
	}
	if err != nil {
		return err
	}
	return t.checkImageChanges(ctx, a)
}

// hookRequest changes a request's object as the hooks say, and reports whether any has answered.
func (t *Tenant) hookRequest(ctx context.Context, point v1alpha1.HookPoint, a admission.Attributes, o admission.ObjectInterfaces) (answered bool, _ error) {
	hooks := t.hooksFor(point, a.GetResource().GroupResource(), a.GetSubresource())
	if len(hooks) == 0 || a.GetOperation() == admission.Delete {
		return false, nil
	}
	kind, user := a.GetKind(), a.GetUserInfo()
	request := &admissionv1.AdmissionRequest{
		Kind: metav1.GroupVersionKind(kind), Resource: metav1.GroupVersionResource(a.GetResource()), SubResource: a.GetSubresource(),
		Namespace: a.GetNamespace(), Name: a.GetName(), Operation: admissionv1.Operation(a.GetOperation()), DryRun: new(a.IsDryRun()),
		UserInfo: authenticationv1.UserInfo{Username: user.GetName(), UID: user.GetUID(), Groups: user.GetGroups()},
	}
	versioned, err := admission.ConvertToGVK(a.GetObject(), kind, o)
	if err == nil {
		request.Object.Raw, err = encode(versioned, kind)
	}
	if err == nil && a.GetOldObject() != nil {
		var old runtime.Object
		if old, err = admission.ConvertToGVK(a.GetOldObject(), kind, o); err == nil {
			request.OldObject.Raw, err = encode(old, kind)
		}
	}
	if err != nil {
		return false, err
	}
	sent := request.Object.Raw
	if answered, err = t.callHooks(ctx, hooks, request); err != nil || bytes.Equal(sent, request.Object.Raw) {
		return answered, err
	}
	versioned = blank(versioned, kind)
	if err := json.Unmarshal(request.Object.Raw, versioned); err != nil {
		return false, fmt.Errorf("a hook of the host's has left no valid %s: %w", kind.Kind, err)
	}
	o.GetObjectDefaulter().Default(versioned)
	return true, o.GetObjectConvertor().Convert(versioned, a.GetObject(), nil)
}
