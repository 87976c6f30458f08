package translate

import (
	"cmp"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A Gateway tenant's objects are the host's own, under the names that a View gives them.
const (
	// ViewLabel holds a View's ID, on the host namespaces and CRDs that are its tenant's.
	ViewLabel = "sublet.dev/view"
	// ownDomain ends the domain of a label or annotation that the host must not take for one of its own.
	ownDomain = "own.sublet.dev"
	// deadEnd ends an external name on the host, where an ingress controller would follow it.
	deadEnd = ".sublet.invalid"

	viewIDLength, viewNameLength = 8, 16
)

// View names one Gateway tenant's things on the host. The zero View is no tenant's.
type View struct {
	ID     string `json:"ID"`
	prefix string
	// shortened has the tenant's names of the host namespaces that do not spell them out.
	shortened map[string]string
}

// NewView goes by the UID, so a tenant that takes another's name gets none of its things.
func NewView(tenant string, uid types.UID) View {
	id := hash(string(uid))[:viewIDLength]
	return View{ID: id, prefix: tenant[:min(len(tenant), viewNameLength)] + "-" + id}
}

// Knowing returns a view that can also name these namespaces when it is given their host names.
func (v View) Knowing(namespaces ...string) View {
	known := maps.Clone(v.shortened)
	for _, name := range namespaces {
		if host := v.HostNamespace(name); !strings.HasPrefix(host, v.prefix+"-") {
			known = labels.Merge(known, labels.Set{host: name})
		}
	}
	v.shortened = known
	return v
}

// NamespacePrefix starts each of the tenant's host namespaces.
func (v View) NamespacePrefix() string { return v.prefix }

// HostNamespace names a namespace on the host. The x keeps shortened names apart from the rest.
func (v View) HostNamespace(name string) string {
	if host := v.prefix + "-" + name; len(host) <= validation.DNS1123LabelMaxLength {
		return host
	}
	return (v.prefix + "x-" + name)[:validation.DNS1123LabelMaxLength-1-hashLength] + "-" + hash(name)
}

// Namespace is the opposite of HostNamespace. It returns any other name as it is.
func (v View) Namespace(host string) string {
	if name, ok := strings.CutPrefix(host, v.prefix+"-"); ok {
		return name
	}
	return cmp.Or(v.shortened[host], host)
}

// NamespaceName reads the tenant's name for a host namespace from its labels.
func NamespaceName(hostLabels map[string]string) string {
	return hostLabels[OwnKey(corev1.LabelMetadataName)]
}

func (v View) groupSuffix() string { return "." + v.ID + ".sublet.dev" }

// HostGroup names an API group, or a CRD, on the host. A CRD's group has a dot, so none is "core".
func (v View) HostGroup(group string) string { return cmp.Or(group, "core") + v.groupSuffix() }

// Group is the opposite of HostGroup.
func (v View) Group(host string) (group string, isOwn bool) {
	if host == v.HostGroup("") {
		return "", true
	}
	return strings.CutSuffix(host, v.groupSuffix())
}

// HostAudience makes a token worthless at the host, and at other tenants.
func (v View) HostAudience(audience string) string { return "sublet:" + v.ID + ":" + audience }

// Audience is the opposite of HostAudience.
func (v View) Audience(host string) string { return strings.TrimPrefix(host, v.HostAudience("")) }

// Restore puts the tenant's names into a message of the host's.
func (v View) Restore(message string) string {
	if !strings.Contains(message, v.ID) && !strings.Contains(message, "sublet.") {
		return message
	}
	pairs := []string{v.prefix + "-", "", v.groupSuffix(), "", v.HostAudience(""), "", "." + ownDomain, "", ownDomain + "/", "", deadEnd, ""}
	for host, name := range v.shortened {
		pairs = append(pairs, host, name)
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

// OwnKey moves a label's or an annotation's key to where no tool of the host's looks.
func OwnKey(key string) string {
	if domain, name, ok := strings.Cut(key, "/"); ok {
		return domain + "." + ownDomain + "/" + name
	}
	return ownDomain + "/" + key
}

// FromOwnKey is the opposite of OwnKey.
func FromOwnKey(host string) (key string, ok bool) {
	if name, ok := strings.CutPrefix(host, ownDomain+"/"); ok {
		return name, true
	}
	domain, name, ok := strings.Cut(host, "."+ownDomain+"/")
	return domain + "/" + name, ok
}

// HostExternalName is a Service's external name on the host, where it leads nowhere.
func HostExternalName(name string) string {
	bare, rooted := strings.CutSuffix(ExternalName(name), ".")
	if rooted {
		return bare + deadEnd + "."
	}
	return bare + deadEnd
}

// ExternalName is the opposite of HostExternalName.
func ExternalName(host string) string { return strings.Replace(host, deadEnd, "", 1) }

// HostSelector picks among the tenant's namespaces only, by the labels that the tenant has given them.
func (v View) HostSelector(selector *metav1.LabelSelector) *metav1.LabelSelector {
	host := renameSelector(selector, OwnKey)
	host.MatchLabels[ViewLabel] = v.ID
	return host
}

// Selector is the opposite of HostSelector. It returns any other selector as it is.
func (v View) Selector(host *metav1.LabelSelector) *metav1.LabelSelector {
	if host == nil || host.MatchLabels[ViewLabel] != v.ID {
		return host
	}
	host = host.DeepCopy()
	delete(host.MatchLabels, ViewLabel)
	return renameSelector(host, func(hostKey string) string {
		key, _ := FromOwnKey(hostKey)
		return key
	})
}
