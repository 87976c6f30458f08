package gateway

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/gateway/splice"
	"github.com/sublet-dev/sublet/internal/translate"
)

// fields yields the fields of the resource that hold names, beside its metadata, each with its conversion.
func (c conversion) fields(yield func(path string, edit splice.Edit) bool) {
	each := func(edit splice.Edit, paths ...string) {
		for _, path := range paths {
			yield(path, edit)
		}
	}
	messages := func(paths ...string) {
		if !c.outbound {
			each(splice.Text(c.View.Restore), paths...)
		}
	}
	switch c.resource {
	case "configmaps", "secrets":
		return
	case "events", "events.events.k8s.io":
		each(c.reference, "involvedObject", "regarding", "related")
		messages("message", "note")
	case "endpoints":
		each(c.reference, "subsets.#.addresses.#.targetRef", "subsets.#.notReadyAddresses.#.targetRef")
	case endpoints:
		each(c.reference, "endpoints.#.targetRef")
	case "cronjobs.batch":
		each(c.reference, "status.active.#")
	case "horizontalpodautoscalers.autoscaling":
		each(c.reference, "spec.scaleTargetRef", "spec.metrics.#.object.describedObject", "status.currentMetrics.#.object.describedObject")
	case "serviceaccounts":
		c.tokenFields(each)
	case services:
		each(splice.Text(pick(c, translate.HostExternalName, translate.ExternalName)), "spec.externalName")
	case policies:
		each(typed(pick(c, c.View.HostSelector, c.View.Selector)), "spec.egress.#.to.#.namespaceSelector")
		each(typed(pick(c, c.hostSenders, c.View.Selector)), "spec.ingress.#.from.#.namespaceSelector")
	case crds:
		each(splice.Text(c.ownGroup), "spec.group")
	case pods:
		messages("status.message", "status.containerStatuses.#.state.waiting.message", "status.initContainerStatuses.#.state.waiting.message")
	}
	if !c.isOwnCRD(c.resource) {
		messages("status.conditions.#.message")
	}
}

func pick[T any](c conversion, toHost, toTenant T) T {
	if c.outbound {
		return toHost
	}
	return toTenant
}

// hostSenders lets "every namespace" include the host's ingress controller, which the tenant cannot name.
func (c conversion) hostSenders(selector *metav1.LabelSelector) *metav1.LabelSelector {
	if selector.Size() == 0 {
		return selector
	}
	return c.View.HostSelector(selector)
}

// tokenFields sees to it that a token always names an audience. With none, it would be for the host.
func (c conversion) tokenFields(each func(splice.Edit, ...string)) {
	if c.subresource != "token" {
		return
	}
	each(func(request string) string {
		return splice.Upsert(request, "spec", typedStruct(func(spec *authenticationv1.TokenRequestSpec) *authenticationv1.TokenRequestSpec {
			if len(spec.Audiences) == 0 {
				spec.Audiences = []string{v1alpha1.Audience}
			}
			for i, audience := range spec.Audiences {
				spec.Audiences[i] = pick(c, c.View.HostAudience, c.View.Audience)(audience)
			}
			return spec
		}))
	}, "")
}
