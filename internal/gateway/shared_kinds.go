package gateway

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	storagenames "k8s.io/apiserver/pkg/storage/names"

	"github.com/sublet-dev/sublet/internal/gateway/splice"
)

// A new namespace or CRD is of use only once the tenant's reconciler has given the tenant rights to it.

// nameNamespace picks the name of one that has only a generateName. The host would pick one of its own.
func (c *call) nameNamespace(namespace string) string {
	prefix := gjson.Get(namespace, "metadata.generateName").Str
	if prefix == "" || gjson.Get(namespace, "metadata.name").Str != "" {
		return namespace
	}
	return splice.At(namespace, "metadata", func(metadata string) string {
		return splice.Set(metadata, "name", splice.Quote(storagenames.SimpleNameGenerator.GenerateName(prefix)))
	})
}

// beginShared checks a write that may create a namespace or a CRD. Unless it fails, call settle after the write.
func (c *call) beginShared(body string) (settle func(created bool), _ error) {
	name := cmp.Or(c.info.Name, gjson.Get(body, "metadata.name").Str)
	if !isShared(c.resource) || c.info.Verb != "create" && !c.isApply() || c.resource == namespaces && c.has(name) || c.resource == crds && c.isOwnCRD(name) {
		return func(bool) {}, nil
	}
	check, count, limit := c.checkCRD, len(c.crds)-len(c.hostGroups), c.Spec.Limits.CRDs
	isReady := func(s *state) bool {
		crd := s.crd(name)
		return crd != nil && (apihelpers.IsCRDConditionTrue(crd, extensionsv1.Established) || apihelpers.IsCRDConditionFalse(crd, extensionsv1.NamesAccepted))
	}
	if c.resource == namespaces {
		check, count, limit = c.checkNamespace, len(c.namespaces), c.Spec.Limits.Namespaces
		isReady = func(s *state) bool { return s.has(name) }
	}
	if err := check(name); err != nil {
		return nil, err
	}
	if count+int(c.tenant.creating.Add(1)) > int(limit) {
		c.tenant.creating.Add(-1)
		return nil, apierrors.NewForbidden(resourceOf(c.info), name, fmt.Errorf("the cluster has reached its limit of %d; delete some, or ask the host's admin to raise spec.limits", limit))
	}
	return func(created bool) {
		defer c.tenant.creating.Add(-1)
		if created {
			c.tenant.await(c.r.Context(), isReady)
		}
	}, nil
}

func (c *call) checkNamespace(name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Namespace"}, name, field.ErrorList{field.Invalid(field.NewPath("metadata", "name"), name, problems[0])})
	}
	c.know(name)
	return nil
}

func (c *call) checkCRD(name string) error {
	_, group, _ := strings.Cut(name, ".")
	switch {
	case !strings.Contains(group, "."):
		return apierrors.NewInvalid(extensionsv1.Kind("CustomResourceDefinition"), name,
			field.ErrorList{field.Invalid(field.NewPath("metadata", "name"), name, "must be the plural, a dot, and a group with at least one dot")})
	case c.gateway.Shared.IsBuiltin(group) || slices.Contains(c.hostGroups, group):
		return apierrors.NewForbidden(resourceOf(c.info), name, fmt.Errorf("the host serves the group %s for this cluster; to replace it, ask for a tenant with mode: Virtual", group))
	}
	return nil
}

// listCRDs adds the host's CRDs that the tenant may use to the last page of its own.
func (c *call) listCRDs() error {
	list, err := c.ask(c.r.Context(), c.in(""))
	if err != nil {
		return err
	}
	for _, crd := range c.crds {
		if !list.ok() || !c.isHostCRD(crd.Name) || gjson.Get(list.body, "metadata.continue").Str != "" {
			continue
		}
		out := c.in("")
		out.query = url.Values{"labelSelector": c.r.URL.Query()["labelSelector"], "fieldSelector": c.query["fieldSelector"], "includeObject": c.query["includeObject"]}
		narrow(out.query, "fieldSelector", metav1.ObjectNameField+"="+crd.Name)
		got, err := c.ask(c.r.Context(), out)
		if err != nil {
			return err
		}
		key := itemsKey(list.body)
		list.body = splice.Upsert(list.body, key, func(items string) string {
			return splice.Array(append(splice.Elements(items), splice.Elements(gjson.Get(got.body, key).Raw)...))
		})
	}
	return c.reply(list)
}
