package translate

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// shownKey marks the tenant's copy of a host object. It holds the copy's name, so
// that a copy of that, made by a user, is the user's own.
const shownKey = "sublet.dev/read-only"

// EveryNamespace stands for all of a tenant's.
const EveryNamespace = "*"

// Shown is a host object that the tenant is given.
type Shown struct {
	Resource string `json:"Resource"`
	// Object has its name in the tenant, and its generation on the host.
	Object *unstructured.Unstructured `json:"Object"`
}

// ShownAs is the name that a host object has in the tenant.
func ShownAs(given v1alpha1.HostObject) cache.ObjectName {
	name, _ := cache.ParseObjectName(cmp.Or(given.To, given.From)) // The CRD has checked its form.
	return name
}

// IsShownAt reports whether what is shown as one name has a copy of another.
func IsShownAt(as, at cache.ObjectName) bool {
	return as == at || as.Namespace == EveryNamespace && at.Namespace != "" && as.Name == at.Name
}

// fromHost is the host's name for what an object in namespace calls NAME or NAMESPACE/NAME.
func (t *Tenant) fromHost(resource, namespace, text string) (string, error) {
	name, err := cache.ParseObjectName(text)
	for _, given := range t.Spec.Sync.FromHost {
		to := ShownAs(given)
		inOwnNamespace := name.Namespace == "" && IsShownAt(to, cache.NewObjectName(namespace, name.Name))
		if err == nil && given.Resource == resource && (IsShownAt(to, name) || inOwnNamespace) {
			return given.From, nil
		}
	}
	return "", fmt.Errorf("the host's admin has not given this cluster %q of %s", text, resource)
}

// IsShown reports whether a tenant's object is a copy of the host's.
func IsShown(object metav1.Object) bool {
	mark := object.GetAnnotations()[shownKey]
	return mark != "" && mark == cache.MetaObjectToName(object).String()
}

// NewShown leaves out annotations, which tell of the host's tools.
func NewShown(given v1alpha1.HostObject, host *unstructured.Unstructured) Shown {
	as := ShownAs(given)
	object := copyBody(host, metav1.ObjectMeta{Namespace: as.Namespace, Name: as.Name, Labels: foreign(host.GetLabels())})
	if status := host.Object["status"]; status != nil {
		object.Object["status"] = status
		object.SetGeneration(host.GetGeneration())
	}
	return Shown{given.Resource, object}
}

// ServiceAlias is a Service that leads to one of HostServices.
func (t *Tenant) ServiceAlias(host *corev1.Service) (*unstructured.Unstructured, error) {
	spec := corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: host.Name + "." + host.Namespace + ".host." + t.Spec.Network.ClusterDomain}
	for _, port := range host.Spec.Ports {
		spec.Ports = append(spec.Ports, corev1.ServicePort{Name: port.Name, Protocol: port.Protocol, AppProtocol: port.AppProtocol, Port: port.Port})
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	return &unstructured.Unstructured{Object: jsonObject{"apiVersion": "v1", "kind": "Service", "spec": fields}}, err
}

// ShownAt is the copy of a host object that the tenant should have under a name, or nil.
func (s *Sharing) ShownAt(resource string, name cache.ObjectName) *unstructured.Unstructured {
	for _, shown := range s.Shown {
		if shown.Resource == resource && IsShownAt(cache.MetaObjectToName(shown.Object), name) {
			object := shown.Object.DeepCopy()
			object.SetNamespace(name.Namespace)
			object.SetAnnotations(map[string]string{shownKey: name.String()})
			return object
		}
	}
	return nil
}

// WithoutStatus is the part of a host object that is applied.
func WithoutStatus(shown *unstructured.Unstructured) *unstructured.Unstructured {
	shown = shown.DeepCopy()
	delete(shown.Object, "status")
	shown.SetGeneration(0)
	return shown
}

// ShownStatus is the status of a host object's copy.
func (k *SharedKind) ShownStatus(object, host *unstructured.Unstructured) JSON {
	return restoreStatus(host.Object["status"], strings.NewReplacer(), k.ahead(object, host))
}
