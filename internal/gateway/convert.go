package gateway

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/sublet-dev/sublet/internal/gateway/splice"
	"github.com/sublet-dev/sublet/internal/translate"
)

// conversion renames what the API defines as a name or a reference, in objects of one resource. It touches no other text.
type conversion struct {
	gateway *Gateway
	*state
	resource, subresource, version string
	// outbound is toward the host.
	outbound bool
}

func (c conversion) toHost() conversion {
	c.outbound = true
	return c
}

func (c conversion) namespace(name string) string {
	if c.outbound {
		return c.View.HostNamespace(name)
	}
	return c.View.Namespace(name)
}

func (c conversion) ownGroup(group string) string {
	if c.outbound {
		return c.View.HostGroup(group)
	}
	group, _ = c.View.Group(group)
	return group
}

func (c conversion) name(resource, name string) string {
	switch resource {
	case namespaces:
		return c.namespace(name)
	case crds:
		if !c.isHostCRD(name) {
			return c.ownGroup(name)
		}
	}
	return name
}

// apiVersion also renames the group of a built-in kind that the host does not hold for the tenant.
// The host's garbage collector would not find such an owner, and would delete what it owns.
func (c conversion) apiVersion(apiVersion, kind string) string {
	parsed, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || slices.Contains(c.hostGroups, parsed.Group) {
		return apiVersion
	}
	if !c.outbound || !c.gateway.Shared.IsBuiltin(parsed.Group) || c.gateway.isKept(parsed.WithKind(kind)) {
		parsed.Group = c.ownGroup(parsed.Group)
	}
	return parsed.String()
}

func (g *Gateway) isKept(kind schema.GroupVersionKind) bool {
	resource, ok := g.Shared.ResourceOf(kind.GroupKind())
	return ok && !g.onHost(resource)
}

// reference converts one to an object.
func (c conversion) reference(reference string) string {
	kind, named := gjson.Get(reference, "kind").Str, ""
	switch gjson.Get(reference, "apiVersion").Str + " " + kind {
	case "v1 Namespace":
		named = namespaces
	case extensionsv1.SchemeGroupVersion.String() + " CustomResourceDefinition":
		named = crds
	}
	return splice.Members(reference, func(key, value string) (string, string) {
		switch key {
		case "apiVersion":
			value = splice.Text(func(version string) string { return c.apiVersion(version, kind) })(value)
		case "namespace":
			value = splice.Text(c.namespace)(value)
		case "name":
			value = splice.Text(func(name string) string { return c.name(named, name) })(value)
		}
		return key, value
	})
}

// document converts whatever the host answers with.
func (c conversion) document(document string, isList bool) string {
	switch head := gjson.GetMany(document, "apiVersion", "kind"); {
	case head[0].Str == "v1" && head[1].Str == "Status":
		for _, path := range []string{"message", "details.name", "details.group", "details.causes.#.message"} {
			document = splice.At(document, path, splice.Text(c.View.Restore))
		}
		return document
	case strings.HasPrefix(head[0].Str, metav1.GroupName+"/") && head[1].Str == "Table":
		return splice.At(document, "rows.#", c.row)
	case isList:
		return splice.At(splice.At(document, "apiVersion", splice.Text(c.ownVersion)), "items.#", c.object)
	default:
		return c.object(document)
	}
}

func (c conversion) row(row string) string {
	if slices.Contains([]string{namespaces, crds, services, "events", "events.events.k8s.io"}, c.resource) {
		row = splice.At(row, "cells.#", splice.Text(c.View.Restore))
	}
	row = splice.At(row, "object", c.object)
	// A watch's state may be older than a namespace with a shortened name.
	if name := gjson.Get(row, "object.metadata.name"); c.resource == namespaces && name.Exists() {
		row = splice.At(row, "cells", func(cells string) string {
			return splice.Array(append([]string{name.Raw}, splice.Elements(cells)[1:]...))
		})
	}
	return row
}

func (c conversion) ownVersion(version string) string {
	if strings.HasPrefix(version, metav1.GroupName+"/") {
		return version
	}
	return c.apiVersion(version, "")
}

// object converts a whole object, or the part of one that a merge patch has.
func (c conversion) object(object string) string {
	if c.resource == pods && !c.outbound && gjson.Get(object, "spec.containers").Exists() {
		object = typed(c.ShownPod)(object)
	}
	if c.resource == policies && !c.outbound && gjson.Get(object, "spec").Exists() {
		object = typed(translate.ShownPolicy)(object)
	}
	object = splice.Members(object, func(key, value string) (string, string) {
		switch key {
		case "apiVersion":
			value = splice.Text(c.ownVersion)(value)
		case "metadata":
			value = c.metadata(value)
		}
		return key, value
	})
	for path, edit := range c.fields {
		object = splice.At(object, path, edit)
	}
	return object
}

// typedStruct is typed for a field that is not a pointer in the API's Go type. The host decodes null there as an empty value.
func typedStruct[T any](change func(*T) *T) splice.Edit {
	return func(value string) string { return typed(change)(splice.ReplaceNull(value)) }
}

// typed is for a pointer field, where null means unset and stays. It leaves a value that is not of the type for the host to refuse.
func typed[T any](change func(*T) *T) splice.Edit {
	return func(value string) string {
		var parsed *T
		if utiljson.Unmarshal([]byte(value), &parsed) != nil || parsed == nil {
			return value
		}
		changed, _ := json.Marshal(change(parsed)) // It has just been decoded.
		return string(changed)
	}
}
