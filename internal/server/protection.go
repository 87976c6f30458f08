package server

import (
	"cmp"
	"context"
	"fmt"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applyadmission "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/selfservice"
	"github.com/sublet-dev/sublet/internal/templates"
)

// ProtectionName names the host's policy, and its binding, that keep protected Tenants and the namespaces that hold tenants' data.
const ProtectionName = "sublet-protection"

func asServer() metav1.ApplyOptions { return metav1.ApplyOptions{FieldManager: "sublet", Force: true} }

// newProtectionPolicy lets a Gateway tenant delete its own namespaces, which the Gateway webhook checks.
func newProtectionPolicy() *selfservice.Policy {
	const isNamespace = "request.resource.resource == 'namespaces'"
	policy := selfservice.Match(webhookv1.Delete)
	policy.MatchConstraints.WithResourceRules(applyadmission.NamedRuleWithOperations().WithAPIGroups("").WithAPIVersions("v1").WithResources("namespaces").WithOperations(webhookv1.Delete))
	isAllowed := fmt.Sprintf("!(%s) || has(oldObject.metadata.deletionTimestamp) || oldObject.metadata.?annotations[?'%s'].hasValue()", isNamespace, v1alpha1.AllowDeletionAnnotation)
	hint := "; to delete the namespace regardless, first annotate it with " + v1alpha1.AllowDeletionAnnotation + "=true"
	return policy.WithValidations(
		selfservice.Rule(isNamespace+" || !dyn(oldObject).spec.?protected.orValue(false)",
			"'the Tenant is protected; to delete it with its volumes, first set spec.protected to false'"),
		selfservice.Rule(fmt.Sprintf("%s || !oldObject.metadata.?annotations[?'%s'].hasValue() || '%s' in request.userInfo.groups", isAllowed, v1alpha1.TenantUIDAnnotation, gateway.SharedGroup),
			fmt.Sprintf("'it holds the pods and volumes of the Tenant ' + oldObject.metadata.?labels[?'%s'].orValue('') + ', so delete that Tenant%s'", v1alpha1.TenantLabel, hint)),
		selfservice.Rule(fmt.Sprintf("%s || oldObject.metadata.name != '%s'", isAllowed, v1alpha1.SystemNamespace),
			fmt.Sprintf("'it holds the data of all tenants and their backups, so run sublet uninstall --purge%s'", hint)))
}

// applyProtection gives the host its policies on Tenants. They work while the server is down.
func applyProtection(ctx context.Context, host kubernetes.Interface) error {
	schema, err := templates.NewSchema()
	if err != nil {
		return err
	}
	api, policies := host.AdmissionregistrationV1(), selfservice.Policies(schema.Defaults())
	policies[ProtectionName] = newProtectionPolicy()
	for name, policy := range policies {
		_, policyErr := api.ValidatingAdmissionPolicies().Apply(ctx, applyadmission.ValidatingAdmissionPolicy(name).WithSpec(policy), asServer())
		_, bindingErr := api.ValidatingAdmissionPolicyBindings().Apply(ctx, applyadmission.ValidatingAdmissionPolicyBinding(name).WithSpec(
			applyadmission.ValidatingAdmissionPolicyBindingSpec().WithPolicyName(name).WithValidationActions(webhookv1.Deny)), asServer())
		if err := cmp.Or(policyErr, bindingErr); err != nil {
			return fmt.Errorf("applying the policy %s to the host: %w", name, err)
		}
	}
	return nil
}
