package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/translate"
)

const startWait = time.Second

// review is one write that the host asks about.
type review struct {
	admission.Request
	tenant *Tenant
	*state
	// object is nil for a delete, and old for a create.
	object, old client.Object
}

// ServeHTTP answers the host's AdmissionReviews.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(&admission.Webhook{Handler: collectWarnings(func(ctx context.Context, request admission.Request) admission.Response {
		edited, err := g.admit(ctx, path.Base(r.URL.Path), request)
		if conflict, ok := errors.AsType[*staleWriteError](err); ok {
			return admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{Result: &conflict.ErrStatus}}
		}
		if err != nil {
			return admission.Denied(err.Error())
		}
		if edited == nil {
			return admission.Allowed("")
		}
		return admission.PatchResponseFromRaw(request.Object.Raw, edited)
	})}).ServeHTTP(w, r)
}

// admit returns the object as it is to be stored, or nil to leave it as it is.
func (g *Gateway) admit(ctx context.Context, hook string, request admission.Request) (edited []byte, err error) {
	r := &review{Request: request}
	if hook == sharing {
		r.tenant = g.tenant(request.UserInfo.Username[strings.LastIndex(request.UserInfo.Username, ":")+1:])
	} else {
		// The host's controllers are at a new tenant's namespaces before it runs, and refusing them would only bring them back.
		_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, startWait, true, func(ctx context.Context) (bool, error) {
			r.tenant = g.tenantOf(ctx, request.Namespace)
			return r.tenant != nil || request.Operation != admissionv1.Create, nil
		})
	}
	if r.tenant == nil {
		if !r.byTenant() && gjson.GetBytes(request.OldObject.Raw, "metadata.deletionTimestamp").Exists() {
			return nil, nil // A deleted tenant's finalizers are being taken off.
		}
		return nil, errors.New("the tenant is not running")
	}
	r.state = r.tenant.state.Load()
	if r.object, err = r.decode(request.Object.Raw); err != nil {
		return nil, err
	}
	if r.old, err = r.decode(request.OldObject.Raw); err != nil {
		return nil, err
	}
	if edited, err = r.runHook(ctx, hook); err != nil && r.isStale() {
		resource := schema.GroupResource{Group: r.Resource.Group, Resource: r.Resource.Resource}
		return nil, &staleWriteError{apierrors.NewConflict(resource, request.Name, errors.New(registry.OptimisticLockErrorMsg))}
	}
	return edited, err
}

// staleWriteError denies a write that is based on an earlier version of its object, with a Conflict that makes clients retry.
type staleWriteError struct{ *apierrors.StatusError }

// isStale compares resourceVersions as numbers, as the host does. Zero requests an unconditional update.
func (r *review) isStale() bool {
	if r.old == nil || r.object == nil {
		return false
	}
	requested := revision(r.object.GetResourceVersion())
	return requested != 0 && requested != revision(r.old.GetResourceVersion())
}

// runHook applies the rules of one webhook, and returns what admit does.
func (r *review) runHook(ctx context.Context, hook string) (edited []byte, err error) {
	switch hook {
	case validating:
		if err := r.validate(ctx); err != nil || r.object == nil {
			return nil, err
		}
		return nil, r.tenant.Quotas.Admit(ctx, QuotaName(r.Tenant), r.Request)
	case sharing:
		err = r.admitShared()
	default:
		err = r.mutate(ctx)
	}
	if err != nil || r.object == nil {
		return nil, err
	}
	return json.Marshal(r.object)
}

// QuotaName names a tenant's ClusterResourceQuota.
func QuotaName(tenant *translate.Tenant) string { return "tenant." + tenant.Name }

// decode gives a kind that has no rules of its own only its metadata.
func (r *review) decode(raw []byte) (client.Object, error) {
	if len(raw) == 0 || string(raw) == "null" {
		return nil, nil //nolint:nilnil // There is no such side.
	}
	known, _ := r.tenant.Client.Scheme().New(schema.GroupVersionKind(r.Kind))
	object, ok := known.(client.Object)
	if !ok {
		object = &metav1.PartialObjectMetadata{}
	}
	return object, utiljson.Unmarshal(raw, object)
}

func (r *review) byTenant() bool { return strings.HasPrefix(r.UserInfo.Username, userPrefix) }

// before is the stored object, or an empty one for a create.
func before[V any, T interface {
	*V
	client.Object
}](r *review) T {
	if old, ok := r.old.(T); ok {
		return old
	}
	return new(V)
}

func (r *review) mutate(ctx context.Context) error {
	if err := r.mutateNetwork(ctx); err != nil {
		return err
	}
	switch object := r.object.(type) {
	case *corev1.Pod:
		return r.mutatePod(ctx, object)
	case *networkingv1.NetworkPolicy:
		r.object = r.HostPolicy(object, before[networkingv1.NetworkPolicy](r))
	case *corev1.ConfigMap:
		// The host's publisher then finds that its update changes nothing, and leaves it.
		object.Data = map[string]string{"ca.crt": string(r.tenant.ca)}
	case *corev1.Service:
		// A balancer that the host has made before the admin chose a pool cannot change its class.
		old := before[corev1.Service](r).Spec
		if r.SharesLoadBalancer(object) && (old.Type != corev1.ServiceTypeLoadBalancer || old.LoadBalancerClass != nil) {
			object.Spec.LoadBalancerClass = new(v1alpha1.SharedClass)
			r.LimitPorts(&object.ObjectMeta)
			object.Annotations[v1alpha1.PoolKey] = r.Spec.Network.SharedLoadBalancers.Pool
		}
	case *v1alpha1.SharedLoadBalancer:
		if shared := r.Spec.Network.SharedLoadBalancers; shared != nil {
			r.LimitPorts(&object.ObjectMeta)
			object.Spec.Pool = cmp.Or(before[v1alpha1.SharedLoadBalancer](r).Spec.Pool, shared.Pool) // A claim never moves.
		}
	}
	r.object.SetLabels(labels.Merge(r.object.GetLabels(), labels.Set{v1alpha1.TenantLabel: r.Tenant.Name}))
	return nil
}

func (r *review) validate(ctx context.Context) error {
	if r.old != nil && isSublets(r.old) {
		return errors.New("Sublet manages this object") //nolint:staticcheck // It is a name.
	}
	if r.object == nil {
		return nil
	}
	if err := r.checkLabels(r.object); err != nil {
		return err
	}
	switch object := r.object.(type) {
	case *corev1.Pod:
		return r.checkPod(ctx, object)
	case *corev1.Service:
		return r.checkService(object)
	case *corev1.Endpoints:
		return r.checkEndpoints(ctx, object)
	case *discoveryv1.EndpointSlice:
		return r.checkSlice(ctx, object)
	case *networkingv1.Ingress:
		return r.checkIngress(ctx, object)
	case *networkingv1.NetworkPolicy:
		return r.checkPolicy(object)
	case *corev1.PersistentVolumeClaim:
		return r.checkClaim(ctx, object)
	case *resourcev1.ResourceClaim:
		return translate.CheckDevices(&object.Spec, func(class string) bool { return translate.Grants(r.Spec.Classes.Device, class, false) })
	case *appsv1.StatefulSet, *appsv1.DaemonSet:
		return quota.CheckWorkload(object, r.old, r.Spec.Limits)
	case *autoscalingv1.Scale:
		return r.checkScale(ctx, object)
	case *authenticationv1.TokenRequest:
		return r.checkAudiences(object)
	case *corev1.Secret:
		if object.Type == corev1.SecretTypeServiceAccountToken {
			return errors.New("the host would fill it with a token of its own; use 'kubectl create token', or a tenant with mode: Virtual")
		}
	}
	return r.checkRoute()
}

// checkLabels also meets those that the host's controllers have taken from a template.
func (r *review) checkLabels(object client.Object) error {
	for key, value := range object.GetLabels() {
		if translate.IsSublets(key) && key != translate.OwnEgressKey && key != translate.IngressKey && (key != v1alpha1.TenantLabel || value != r.Tenant.Name) {
			return fmt.Errorf("the label %s is Sublet's own", key)
		}
	}
	return nil
}
