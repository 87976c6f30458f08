package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// ConfigurationName names the host's two webhook configurations, and the role of SharedGroup.
const ConfigurationName = "sublet-gateway"

// The last part of the webhook's path says which of these the host is calling.
const mutating, validating, sharing = "mutate", "validate", "shared"

// These are CEL. What the host's controllers do after a create needs no look, and so goes on while the server is down.
const (
	byTenant = `request.userInfo.username.startsWith('` + userPrefix + `')`
	isRootCA = `request.resource.group == '' && request.resource.resource == 'configmaps' && object.metadata.?name.orValue('') == '` + rootcacertpublisher.RootCACertConfigMapName + `'`
	isSlice  = `request.resource.resource == 'endpointslices'`
	// routine is what Sublet and the host's controllers make in every namespace, and for every Service.
	routine = `request.resource.resource in ['endpoints', 'rolebindings']` +
		` || request.resource.resource == 'serviceaccounts' && object.metadata.?name.orValue('') == 'default'` +
		` || request.resource.resource in ['services', 'endpointslices', 'networkpolicies'] && '` + v1alpha1.ComponentLabel + `' in object.metadata.?labels.orValue({})` +
		` || ` + isSlice + ` && object.metadata.?labels[?'` + discoveryv1.LabelManagedBy + `'].orValue('') == 'endpointslice-controller.k8s.io'`
	needsLook = `(` + byTenant + ` || (request.operation == 'CREATE' || ` + isSlice + `) && !(` + routine + `))`
	// A tenant's CRD may have the plural "events" too.
	isEvent = `request.resource.resource == 'events' && request.resource.group in ['', '` + eventsv1.GroupName + `']`
	// isExemptHostWrite has the kubelets' TokenRequests, whose audiences were checked in the pod, and the publisher's ConfigMap.
	isExemptHostWrite = `!` + byTenant + ` && (request.resource.group == '' && request.kind.kind == 'TokenRequest' || request.operation == 'CREATE' && ` + isRootCA + `)`
	// mayGrowWorkload also matches the host's autoscalers and operators, which write the numbers that the tenant gives them.
	mayGrowWorkload = `request.resource.group == '` + appsv1.GroupName + `' && request.operation == 'UPDATE' && (request.kind.kind == 'Scale'` +
		` ? object.spec.?replicas.orValue(0) > oldObject.spec.?replicas.orValue(0) : object.spec != oldObject.spec)`
)

func rule(resource string, operations ...webhookv1.OperationType) webhookv1.RuleWithOperations {
	name, subresources, _ := strings.Cut(resource, "/")
	parsed := schema.ParseGroupResource(name)
	r := webhookv1.Rule{APIGroups: []string{parsed.Group}, APIVersions: []string{"*"}, Resources: []string{parsed.Resource}}
	for subresource := range strings.FieldsSeq(subresources) {
		r.Resources = append(r.Resources, parsed.Resource+"/"+subresource)
	}
	return webhookv1.RuleWithOperations{Operations: operations, Rule: r}
}

// Webhooks are what the host must call for Gateway tenants. They fail closed.
func (g *Gateway) Webhooks() ([]webhookv1.MutatingWebhook, []webhookv1.ValidatingWebhook) {
	hook := func(name, condition string, rules ...webhookv1.RuleWithOperations) webhookv1.MutatingWebhook {
		return webhookv1.MutatingWebhook{
			Name: name + ".gateway.sublet.dev", ClientConfig: g.Reach(name),
			Rules: rules, MatchConditions: []webhookv1.MatchCondition{{Name: "needs-a-look", Expression: condition}},
			FailurePolicy: new(webhookv1.Fail), SideEffects: new(webhookv1.SideEffectClassNoneOnDryRun), AdmissionReviewVersions: []string{"v1"},
		}
	}
	var walled []webhookv1.RuleWithOperations
	for _, resource := range []string{
		pods + "/ephemeralcontainers resize status", services + "/status", "persistentvolumeclaims/status", "endpoints", endpoints, ingresses + "/status", policies, claims,
	} {
		walled = append(walled, rule(resource, webhookv1.Create, webhookv1.Update))
	}
	tenants := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: translate.ViewLabel, Operator: metav1.LabelSelectorOpExists}}}

	mutate := hook(mutating, isRootCA+` || request.resource.resource != 'configmaps' && `+needsLook, append(walled, rule("configmaps", webhookv1.Create, webhookv1.Update))...)
	// A sidecar that the host injects later needs the tenant's API too.
	mutate.NamespaceSelector, mutate.ReinvocationPolicy = tenants, new(webhookv1.IfNeededReinvocationPolicy)
	share := hook(sharing, `'`+SharedGroup+`' in request.userInfo.groups`,
		rule(namespaces+"/finalize status", webhookv1.Create, webhookv1.Update, webhookv1.Delete), rule(crds+"/status", webhookv1.Create, webhookv1.Update, webhookv1.Delete))

	everything := rule("*.*", webhookv1.Create)
	everything.Scope = new(webhookv1.NamespacedScope)
	v := hook(validating, `!(`+isEvent+`) && !(`+isExemptHostWrite+`) && (`+needsLook+` || `+mayGrowWorkload+`)`,
		slices.Concat(walled, []webhookv1.RuleWithOperations{
			everything, buildRouteRule(), rule(policies, webhookv1.Delete), rule("serviceaccounts/token", webhookv1.Create),
			rule("statefulsets.apps/scale", webhookv1.Update), rule("daemonsets.apps", webhookv1.Update),
		})...)
	return []webhookv1.MutatingWebhook{mutate, share}, []webhookv1.ValidatingWebhook{{
		Name: v.Name, ClientConfig: v.ClientConfig, Rules: v.Rules, MatchConditions: v.MatchConditions, NamespaceSelector: tenants,
		FailurePolicy: v.FailurePolicy, SideEffects: v.SideEffects, AdmissionReviewVersions: v.AdmissionReviewVersions,
	}}
}

// Probe returns nil once the host has been seen to call both configurations. Until then it would admit anything.
func (t *Tenant) Probe(ctx context.Context) error {
	if t.heard.Load() {
		return nil
	}
	probe := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: t.state.Load().View.HostNamespace(metav1.NamespaceDefault), Name: probeName}}
	switch err := t.Live.Create(ctx, probe, client.DryRunAll); {
	case err == nil:
		return errors.New("the host does not call the gateway's webhook yet")
	case !strings.Contains(err.Error(), probeHeard):
		return fmt.Errorf("checking that the host reaches the gateway's webhook: %w", err)
	}
	t.heard.Store(true)
	return nil
}

// The validating webhook refuses the probe with these words, if the mutating one has labelled it.
const probeName, probeHeard = "sublet-probe", "the probe was heard"
