package translate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// translate returns the host's value for one field of a custom resource.
func (c *Custom) translate(value JSON, rule *v1alpha1.FieldRule) (JSON, error) {
	switch value := value.(type) {
	case jsonObject:
		return c.translateObject(value, rule.As)
	case string, bool, int64, float64:
		if keeps(rule, fmt.Sprint(value)) {
			return value, nil
		}
	}
	if text, isText := value.(string); isText && rule.As != v1alpha1.FieldRefuse {
		return c.translateText(text, rule)
	}
	if len(rule.Keep) > 0 {
		return nil, fmt.Errorf("the host's rule for this kind allows only %q", rule.Keep)
	}
	return nil, errNotAllowed()
}

// keeps takes a lone * for itself, as operators do.
func keeps(rule *v1alpha1.FieldRule, text string) bool {
	return slices.ContainsFunc(rule.Keep, func(kept string) bool {
		prefix, isPrefix := strings.CutSuffix(kept, "*")
		return text == kept || isPrefix && prefix != "" && strings.HasPrefix(text, prefix)
	})
}

func (c *Custom) translateText(text string, rule *v1alpha1.FieldRule) (string, error) {
	namespace := c.object.GetNamespace()
	kind, isConfig := ConfigKind(rule.Resource)
	switch rule.As {
	case v1alpha1.FieldName, v1alpha1.FieldMade:
		if text == "" {
			return "", nil
		}
		if problems := validation.IsDNS1123Subdomain(text); len(problems) > 0 {
			return "", errors.New("it must be the name of an object in the same namespace")
		}
		if rule.As == v1alpha1.FieldMade {
			c.Made = append(c.Made, Made{Reference{kind, text}, rule.Seed})
			return c.rename(text, MadeName(namespace, text)), nil
		}
		if isConfig {
			c.Needs = append(c.Needs, Reference{kind, text})
		}
		return c.rename(text, Name(namespace, text)), nil
	case v1alpha1.FieldNamespace:
		if text != namespace && text != "" {
			return "", errors.New("it must be the object's own namespace")
		}
		return c.HostNamespace, nil
	case v1alpha1.FieldFromHost:
		from, err := c.fromHost(rule.Resource, c.object.GetNamespace(), text)
		c.imports = append(c.imports, rule.Resource+":"+from)
		return from, err
	case v1alpha1.FieldService, v1alpha1.FieldServiceOrHost, v1alpha1.FieldHost:
		return c.dnsName(text, rule.As)
	default:
		return "", errNotAllowed()
	}
}

func (c *Custom) rename(own, host string) string {
	c.renamed[host] = own
	return host
}

// dnsName gives a Service its short name on the host, which means the same whatever the host's cluster domain.
func (c *Custom) dnsName(text string, as v1alpha1.FieldKind) (string, error) {
	parts := strings.Split(strings.TrimSuffix(text, "."+c.Spec.Network.ClusterDomain), ".")
	if !strings.Contains(text, ".") {
		parts = append(parts, c.object.GetNamespace(), "svc")
	}
	isLabel := func(part string) bool { return len(validation.IsDNS1123Label(part)) == 0 }
	switch isService := len(parts) == 3 && parts[2] == "svc" && isLabel(parts[0]) && isLabel(parts[1]); {
	case isService && as != v1alpha1.FieldHost:
		return c.rename(parts[0], Name(parts[1], parts[0])), nil
	case as == v1alpha1.FieldService:
		return "", fmt.Errorf("%q is no Service of this cluster; write NAME or NAME.NAMESPACE.svc", text)
	}
	// An operator reads a short name, and one in any cluster domain, as the host's.
	isPublic := strings.Contains(text, ".") && !strings.Contains(text+".", ".svc.") && !strings.HasSuffix(text, ".local") &&
		len(validation.IsDNS1123Subdomain(strings.TrimPrefix(text, "*."))) == 0
	if !isPublic || !c.listsHostname(text) {
		return "", fmt.Errorf("%q is not among the public names that the host's admin has given this cluster in spec.network.hosts", text)
	}
	c.hosts = append(c.hosts, text)
	return text, nil
}

func (c *Custom) translateObject(value jsonObject, as v1alpha1.FieldKind) (JSON, error) {
	selector := &metav1.LabelSelector{}
	switch as {
	case v1alpha1.FieldMadeMetadata:
		return nil, runtime.DefaultUnstructuredConverter.FromUnstructured(value, &c.MadeMetadata)
	case v1alpha1.FieldLabels, v1alpha1.FieldPodLabels:
		value = jsonObject{"matchLabels": value}
	case v1alpha1.FieldPodSelector:
	default:
		return nil, errNotAllowed()
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(value, selector, true); err != nil {
		return nil, err
	}
	if as == v1alpha1.FieldLabels && len(selector.MatchLabels) == 0 {
		return nil, nil //nolint:nilnil // It narrows nothing.
	}
	// Some operators select across namespaces, and all tenants' pods have the same keys.
	selector = hostSelector(labelPrefix, selector)
	selector.MatchLabels[v1alpha1.TenantLabel] = c.Name
	if as != v1alpha1.FieldLabels {
		selector.MatchLabels[NamespaceKey] = c.object.GetNamespace()
	}
	host, err := runtime.DefaultUnstructuredConverter.ToUnstructured(selector)
	if as == v1alpha1.FieldPodSelector {
		return host, err
	}
	return host["matchLabels"], err
}
