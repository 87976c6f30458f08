package gateway

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// convertSelectors puts a request's selectors into the host's names, and keeps them to what the tenant may see.
func (c *call) convertSelectors() error {
	if verb := c.info.Verb; verb != "list" && verb != "watch" && verb != "deletecollection" {
		return nil
	}
	to := c.toHost()
	byField, fieldsErr := fields.ParseAndTransformSelector(c.query.Get("fieldSelector"), func(field, value string) (string, string, error) {
		switch {
		case value == "":
		case field == metav1.ObjectNameField:
			value = to.name(c.resource, value)
		case slices.Contains([]string{"metadata.namespace", "involvedObject.namespace", "regarding.namespace"}, field):
			value = to.namespace(value)
		case field == "involvedObject.apiVersion" || field == "regarding.apiVersion":
			value = to.apiVersion(value, "")
		}
		return field, value, nil
	})
	requirements, err := labels.ParseToRequirements(c.query.Get("labelSelector"))
	if err := cmp.Or(fieldsErr, err); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	c.query.Set("fieldSelector", byField.String())
	c.query.Set("labelSelector", "")
	for _, requirement := range requirements {
		term := requirement.String()
		if c.resource == namespaces {
			term = strings.Replace(term, requirement.Key(), translate.OwnKey(requirement.Key()), 1)
		}
		narrow(c.query, "labelSelector", term)
	}
	if isShared(c.resource) {
		narrow(c.query, "labelSelector", translate.ViewLabel+"="+c.View.ID)
	} else if c.resource == policies {
		narrow(c.query, "labelSelector", "!"+v1alpha1.ComponentLabel)
	}
	return nil
}

func narrow(query url.Values, selector, term string) {
	query.Set(selector, strings.TrimPrefix(query.Get(selector)+","+term, ","))
}
