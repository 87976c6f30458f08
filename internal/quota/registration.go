package quota

import (
	"context"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// ConfigurationPrefix starts the name of each quota's webhook configuration.
const ConfigurationPrefix = "sublet-quota-"

// isTenants is for a Gateway tenant's quota. One webhook takes the writes of all such tenants, and calls Admit.
func isTenants(quota *v1alpha1.ClusterResourceQuota) bool {
	return quota.Labels[v1alpha1.ComponentLabel] != ""
}

// register has the host send the webhook the writes that can add to a quota, and no
// others: while no instance answers, those writes fail.
func (w *Webhook) register(ctx context.Context, quota *v1alpha1.ClusterResourceQuota) error {
	selected := quota.Spec.NamespaceSelector.DeepCopy()
	selected.MatchExpressions = append(selected.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{v1alpha1.SystemNamespace}})

	objects := w.hook("objects", quota.Name, "request.operation == 'CREATE' || object.spec != oldObject.spec")
	objects.NamespaceSelector = selected
	for _, m := range metersFor(corev1.ResourceList(quota.Spec.Hard)) {
		objects.Rules = append(objects.Rules, rule(webhookv1.Create, webhookv1.NamespacedScope, m.GroupResource().Group, m.GroupResource().Resource))
		if m.grownBy != "" {
			objects.Rules = append(objects.Rules, rule(webhookv1.Update, webhookv1.NamespacedScope, m.GroupResource().Group, m.grownBy))
		}
	}
	// A namespace's labels can be changed through its subresources too.
	labels := w.hook("labels", quota.Name, "object.metadata.labels != oldObject.metadata.labels")
	labels.ObjectSelector = selected
	labels.Rules = append(labels.Rules, rule(webhookv1.Update, webhookv1.ClusterScope, "", namespaces, "namespaces/status", "namespaces/finalize"))

	config := &webhookv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: ConfigurationPrefix + quota.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, w.cached, config, func() error {
		config.Webhooks, config.OwnerReferences = []webhookv1.ValidatingWebhook{objects, labels}, nil
		return controllerutil.SetControllerReference(quota, config, w.cached.Scheme())
	})
	// Either means that the cache is behind, and that its next event is on the way.
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// hook spells out the host's defaults, so that it compares equal to what the host stores.
func (w *Webhook) hook(name, quota, condition string) webhookv1.ValidatingWebhook {
	return webhookv1.ValidatingWebhook{
		Name:                    name + ".quota.sublet.dev",
		ClientConfig:            w.Reach(quota),
		MatchConditions:         []webhookv1.MatchCondition{{Name: "may-add-usage", Expression: condition}},
		FailurePolicy:           new(webhookv1.Fail),
		MatchPolicy:             new(webhookv1.Equivalent),
		SideEffects:             new(webhookv1.SideEffectClassNoneOnDryRun),
		TimeoutSeconds:          new(int32(10)),
		AdmissionReviewVersions: []string{"v1"},
		NamespaceSelector:       &metav1.LabelSelector{},
		ObjectSelector:          &metav1.LabelSelector{},
	}
}

func rule(operation webhookv1.OperationType, scope webhookv1.ScopeType, group string, resources ...string) webhookv1.RuleWithOperations {
	return webhookv1.RuleWithOperations{
		Operations: []webhookv1.OperationType{operation},
		Rule:       webhookv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: resources, Scope: &scope},
	}
}
