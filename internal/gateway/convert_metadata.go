package gateway

import (
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"

	"github.com/sublet-dev/sublet/internal/gateway/splice"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (c conversion) metadata(metadata string) string {
	if c.resource == namespaces && !c.outbound {
		// Its name may be one that has been shortened, and that the state does not have.
		if name := gjson.Get(metadata, "labels."+gjson.Escape(translate.OwnKey(corev1.LabelMetadataName))); name.Exists() {
			metadata = splice.Set(metadata, "name", name.Raw)
		}
	}
	return splice.Members(metadata, func(key, value string) (string, string) {
		switch key {
		case "name":
			if c.resource != namespaces || c.outbound {
				value = splice.Text(func(name string) string { return c.name(c.resource, name) })(value)
			}
		case "namespace":
			value = splice.Text(c.namespace)(value)
		case "labels", "annotations":
			value = c.marks(key, "", value)
		case "ownerReferences":
			value = splice.At(value, "#", c.reference)
		case "managedFields":
			value = splice.At(value, "#", c.manager)
		}
		return key, value
	})
}

func (c conversion) manager(entry string) string {
	return splice.At(splice.At(entry, "apiVersion", splice.Text(c.ownVersion)), "fieldsV1.f:metadata", func(fields string) string {
		return splice.Members(fields, func(key, value string) (string, string) {
			if key == "f:labels" || key == "f:annotations" {
				value = c.marks(key[2:], "f:", value)
			}
			return key, value
		})
	})
}

// marks converts the keys of labels or annotations, which stand behind a prefix in managed fields.
func (c conversion) marks(field, prefix, marks string) string {
	converted := splice.Members(marks, func(key, value string) (string, string) {
		if key == "." || strings.HasPrefix(key, "$") { // These are not keys, in managed fields and in patches.
			return key, value
		}
		key, shown := c.key(field, strings.TrimPrefix(key, prefix))
		if !shown {
			value = ""
		}
		return prefix + key, value
	})
	if !c.outbound && (converted == "{}" || converted == `{".":{}}`) {
		return ""
	}
	return converted
}

// key moves aside what the host would obey: a namespace's marks, and the annotations of Services and Ingresses.
func (c conversion) key(field, key string) (_ string, shown bool) {
	guarded := c.resource == namespaces || field == "annotations" && (c.resource == services || c.resource == ingresses) && !c.PassesAnnotation(key)
	if c.outbound && guarded {
		return translate.OwnKey(key), true
	}
	if own, isOwn := translate.FromOwnKey(key); isOwn && guarded {
		return own, true
	}
	return key, c.outbound || !guarded && !translate.IsSublets(key)
}
