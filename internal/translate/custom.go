package translate

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// bodyKey has a hash of what was last sent, so that what the host then changes is not fought over.
	bodyKey = "sublet.dev/sent"
	// hostsKey lists the host names that a custom resource takes.
	hostsKey = "sublet.dev/hosts"
	// importsKey lists the entries of sync.fromHost that a custom resource names, as RESOURCE:FROM.
	importsKey = "sublet.dev/from-host"
	// SyncedKindsKey lists, on a host namespace, the CRDs that it may hold copies of.
	SyncedKindsKey = "sublet.dev/host-crds"
)

type (
	// JSON is a decoded value.
	JSON       = any
	jsonObject = map[string]JSON
)

// Custom is the translation of a custom resource.
type Custom struct {
	// Host is its copy.
	Host *unstructured.Unstructured
	// Needs must be on the host beside it.
	Needs []Reference
	// Made is what the operator writes, and MadeMetadata is for that in the tenant.
	Made         []Made
	MadeMetadata metav1.ObjectMeta

	*Tenant
	kind   *SharedKind
	object *unstructured.Unstructured
	hosts  []string
	// imports has the values for importsKey.
	imports []string
	// renamed has the tenant's names by the host's.
	renamed map[string]string
	errs    field.ErrorList
}

// Custom translates a custom resource by its kind's rule. The error says why the host must not have it.
// The tenant can edit its copy of the CRD, so nothing about the object's shape is taken on trust.
func (t *Tenant) Custom(kind *SharedKind, object *unstructured.Unstructured) (*Custom, error) {
	c := &Custom{Tenant: t, kind: kind, object: object, renamed: map[string]string{}}
	meta := t.Meta(object)
	c.Host = newObject(kind.GroupVersionKind(), meta)
	c.renamed[meta.Name] = object.GetName()
	sent := c.walkObject(body(object), newRuleTree(kind.Fields, object.Object), nil, false)
	maps.Copy(c.Host.Object, sent)
	text, err := json.Marshal(sent)
	meta.Annotations[bodyKey] = hash(string(text))
	if slices.Sort(c.hosts); len(c.hosts) > 0 {
		meta.Annotations[hostsKey] = strings.Join(slices.Compact(c.hosts), " ")
	}
	if slices.Sort(c.imports); len(c.imports) > 0 {
		meta.Annotations[importsKey] = strings.Join(slices.Compact(c.imports), " ")
	}
	c.Host.SetAnnotations(meta.Annotations)
	return c, cmp.Or(err, error(c.errs[:min(len(c.errs), 10)].ToAggregate()))
}

// CustomHosts lists the host names that a custom resource's copy takes.
func CustomHosts(host metav1.Object) []string { return strings.Fields(host.GetAnnotations()[hostsKey]) }

// GrantsCustom reports whether the tenant still has the hostnames and the entries of sync.fromHost that a custom resource's host object uses.
func (t *Tenant) GrantsCustom(host metav1.Object) bool {
	for _, hostname := range CustomHosts(host) {
		if !t.listsHostname(hostname) {
			return false
		}
	}
	for entry := range strings.FieldsSeq(host.GetAnnotations()[importsKey]) {
		if resource, from, _ := strings.Cut(entry, ":"); !t.importsObject(resource, from) {
			return false
		}
	}
	return true
}

// IsSnapshotCRD reports whether crdName is one of the volume snapshot API, whose objects hold data and outlive any grant.
func IsSnapshotCRD(crdName string) bool { return strings.HasSuffix(crdName, "snapshot.storage.k8s.io") }

func (t *Tenant) importsObject(resource, from string) bool {
	return slices.ContainsFunc(t.Spec.Sync.FromHost, func(entry v1alpha1.HostObject) bool { return entry.Resource == resource && entry.From == from })
}

// Against returns the copy that the host should have, given the one that it has.
func (c *Custom) Against(have *unstructured.Unstructured) *unstructured.Unstructured {
	if have != nil && OriginUID(have) == c.object.GetUID() && have.GetAnnotations()[bodyKey] == c.Host.GetAnnotations()[bodyKey] {
		SetBody(c.Host, have)
	}
	return c.Host
}

func body(object *unstructured.Unstructured) jsonObject {
	fields := maps.Clone(object.Object)
	maps.DeleteFunc(fields, func(name string, _ JSON) bool { return !isBody(name) })
	return fields
}

// SetBody gives an object all of another's fields but metadata and status.
func SetBody(to, from *unstructured.Unstructured) {
	maps.DeleteFunc(to.Object, func(name string, _ JSON) bool { return isBody(name) })
	maps.Copy(to.Object, body(from))
}

// walk returns a field's value on the host, or nil for none. copied says that it lies below a Copy.
func (c *Custom) walk(value JSON, node *ruleTree, path *field.Path, copied bool) JSON {
	if node == nil {
		node = &ruleTree{}
	}
	if node.rule != nil && node.rule.As != v1alpha1.FieldCopy {
		host, err := c.translate(value, node.rule)
		return c.unless(err, path, host)
	}
	copied = copied || node.rule != nil
	list, isList := value.([]JSON)
	fields, isObject := value.(jsonObject)
	switch {
	case len(node.below) == 0 && copied:
		return runtime.DeepCopyJSONValue(value)
	case isList && (node.below[eachItem] != nil || len(list) == 0):
		host := make([]JSON, len(list))
		for i, item := range list {
			host[i] = c.walk(item, node.below[eachItem], path.Index(i), copied)
		}
		return host
	case isObject && len(node.below) > 0 && node.below[eachItem] == nil:
		return c.walkObject(fields, node, path, copied)
	default:
		return c.unless(errNotAllowed(), path, nil)
	}
}

func (c *Custom) walkObject(fields jsonObject, node *ruleTree, path *field.Path, copied bool) jsonObject {
	host, fields := jsonObject{}, maps.Clone(fields)
	for name, child := range node.below {
		if fields[name] == nil && name != eachValue && child.mustScope() {
			fields[name] = jsonObject{}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if fields[name] == nil {
			continue
		}
		if value := c.walk(fields[name], cmp.Or(node.below[name], node.below[eachValue]), path.Child(name), copied); value != nil {
			host[name] = value
		}
	}
	return host
}

func (c *Custom) unless(err error, path *field.Path, value JSON) JSON {
	if err != nil {
		c.errs = append(c.errs, field.Forbidden(path, err.Error()))
		return nil
	}
	return value
}

func errNotAllowed() error { return errors.New("the host's rule for this kind does not allow it") }
