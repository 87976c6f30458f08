package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func example(t *testing.T, name string) string {
	t.Helper()
	return read(t, "../../examples/"+name+".yaml")
}

func objectsIn(t *testing.T, manifest string) (objects []*unstructured.Unstructured) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		Must(t, err)
		objects = append(objects, object)
	}
}

// hasNoDrift does as Flux does: it compares each object with the outcome of applying it again.
func hasNoDrift(t *testing.T, host *Cluster, manifest string) {
	t.Helper()
	for _, wanted := range objectsIn(t, manifest) {
		live := wanted.DeepCopy()
		Must(t, host.Get(t.Context(), client.ObjectKeyFromObject(live), live))
		Must(t, host.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(wanted), client.FieldOwner("test"), client.DryRunAll))
		Must(t, errors.Join(Same(wanted.Object["spec"], live.Object["spec"]), Same(wanted.GetGeneration(), live.GetGeneration())))
	}
}

// awaitHealth asks the library that Flux and Helm ask.
func awaitHealth(t *testing.T, host *Cluster, name string, want status.Status) {
	t.Helper()
	Eventually(t, func() error {
		tenant := objectsIn(t, fmt.Sprintf(tenantYAML, name, ""))[0]
		Must(t, host.Get(t.Context(), Key(name), tenant))
		health, err := status.Compute(tenant)
		Must(t, err)
		return Same(health.Status, want)
	})
}

func TestExamples(t *testing.T) {
	t.Parallel()
	step, w := Steps(t), ownWorld(t)

	step("team", func(t *testing.T) {
		w.Put(t, "%s", example(t, "team"))
		member := w.Tenant(t, "payments").As(t, func(config *rest.Config) {
			config.Impersonate = rest.ImpersonationConfig{UserName: "oidc:member", Groups: []string{"oidc:payments"}}
		})
		Eventually(t, func() error { return member.List(t.Context(), &appsv1.DeploymentList{}, client.InNamespace("staging")) })
		Must(t, Fails(member.List(t.Context(), &appsv1.DeploymentList{}), apierrors.IsForbidden))
		Refused(t, w.Delete(t.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: "payments"}}), "protected")
	})
	const ci = "system:serviceaccount:ci:runner"
	step("pull request", func(t *testing.T) {
		w.Put(t, "%s", example(t, "pull-request"))
		runner := w.developer(t, ci)
		runner.Run(t, program(), "create", "pr-42", "--template", "pull-request")
		preview := &corev1.ConfigMap{}
		Must(t, connectWith(t, runner.Kubeconfig).Get(t.Context(), Key("preview"), preview))
		Must(t, Same(preview.Data["host"], "pr-42.preview.example.com"))
		Must(t, Same(string(Await[corev1.Secret](t, connectWith(t, runner.Kubeconfig), "database", nil).Data["database"]), "pr-42"))
	})
	step("GPU pool", func(t *testing.T) {
		Edit(t, w.Cluster, "simulated-3", "", func(node *corev1.Node) {
			node.Labels["pool"], node.Spec.Taints = "gpu", []corev1.Taint{{Key: "pool", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		})
		Edit(t, w.Cluster, "simulated-3", "status", func(node *corev1.Node) {
			node.Status.Capacity["nvidia.com/gpu"], node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("8"), resource.MustParse("8")
		})
		w.Put(t, "%s", example(t, "gpu-pool"))
		const training = "{apiVersion: v1, kind: Pod, metadata: {name: training}, spec: {containers: [{name: main, image: nginx, resources: {limits: {nvidia.com/gpu: 4}}}]}}"
		speech := w.Tenant(t, "speech")
		speech.Put(t, training)
		Must(t, errors.Join(Same(speech.ReadyPod(t, "training").Spec.NodeName, "simulated-3"), Same(speech.Names(t, &corev1.NodeList{}), []string{"simulated-3"})))
		Refused(t, w.Tenant(t, "vision").TryApply(t.Context(), training), "exceeded quota", "nvidia.com/gpu")
	})
	project := objectsIn(t, "{apiVersion: argoproj.io/v1alpha1, kind: AppProject, metadata: {namespace: argocd, name: sublet-shop}}")[0]
	step("GitOps", func(t *testing.T) {
		for _, name := range []string{"applications.argoproj.io", "appprojects.argoproj.io"} {
			Must(t, w.Create(t.Context(), ArgoCRDs(t)[name]))
		}
		w.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}\n---\n%s---\n%s", example(t, "gitops"), example(t, "argocd-health"))
		awaitCondition(t, w.Cluster, "shop", v1alpha1.ConditionExported, metav1.ConditionTrue)
		secret := Await[corev1.Secret](t, w.Cluster, "argocd/sublet-shop", nil)
		var config struct{ TLSClientConfig rest.TLSClientConfig }
		Must(t, json.Unmarshal(secret.Data["config"], &config))
		argo, err := Connect(&rest.Config{Host: string(secret.Data["server"]), TLSClientConfig: config.TLSClientConfig})
		Must(t, errors.Join(err, createSecret(t, argo)))
		Must(t, Same([]string{secret.Labels["argocd.argoproj.io/secret-type"], secret.Labels["environment"], string(secret.Data["name"]), string(secret.Data["project"])},
			[]string{"cluster", "production", "sublet-shop", "sublet-shop"}))
		Must(t, w.Get(t.Context(), client.ObjectKeyFromObject(project), project))
		Must(t, Contains(fmt.Sprint(project.Object["spec"]), "destinations:[map[namespace:* server:"+string(secret.Data["server"])+"]]", "sourceRepos:[https://git.example.com/shop/*]",
			"clusterResourceWhitelist:[map[group:* kind:*]]", "groups:[shop-team]", "p, proj:sublet-shop:owner, applications, *, sublet-shop/*, allow"))
	})
	step("none drifts, and a restart writes nothing", func(t *testing.T) {
		payments := w.Tenant(t, "payments")
		written := func() map[string]string {
			all := revisions(t, w.Cluster, client.InNamespace("argocd"))
			maps.Copy(all, revisions(t, payments.Cluster))
			Must(t, w.Get(t.Context(), client.ObjectKeyFromObject(project), project))
			all["project"] = project.GetResourceVersion()
			for _, name := range []string{"payments", "pr-42", "speech"} {
				tenant := w.AwaitReason(t, name, v1alpha1.ReasonRunning)
				all[name] = fmt.Sprint(tenant.Generation, meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionReady))
			}
			return all
		}
		before := written()
		Must(t, w.stop())
		runner := w.developer(t, ci)
		Refused(t, runner.patch(t, "pr-42", "{spec: {overrides: {ttl: null}}}"), "only an admin")
		Refused(t, runner.create(t, "pr-43", "", fmt.Sprintf("template: pull-request, owner: %q", ci)), "failed calling webhook")
		w.Put(t, tenantYAML, "broken", "batteries: [{name: b, manifests: nonsense}]")
		awaitHealth(t, w.Cluster, "broken", status.InProgressStatus)
		Must(t, w.serve("data"))
		awaitHealth(t, w.Cluster, "broken", status.FailedStatus)
		awaitHealth(t, w.Cluster, "speech", status.CurrentStatus)
		Must(t, Same(written(), before))
		for _, name := range []string{"team", "pull-request", "gpu-pool", "gitops"} {
			hasNoDrift(t, w.Cluster, example(t, name))
		}
	})
	step("an owner's name stays a name in Argo CD's policy", func(t *testing.T) {
		Edit(t, w.Cluster, "shop", "", func(tenant *v1alpha1.Tenant) {
			tenant.Spec.Owner, tenant.Spec.Access.Owners = "lead", []v1alpha1.Owner{{Kind: "Group", Name: "cn=shop,ou=teams"}, {Kind: "User", Name: "two\nlines"}}
		})
		awaitCondition(t, w.Cluster, "shop", v1alpha1.ConditionExported, metav1.ConditionFalse, `"two\nlines" is left out`)
		Must(t, w.Get(t.Context(), client.ObjectKeyFromObject(project), project))
		Must(t, Contains(fmt.Sprint(project.Object["spec"]), `groups:[lead "cn=shop,ou=teams"]`))
	})
	step("Argo CD's cluster and project go with the Tenant", func(t *testing.T) {
		w.sublet(t, "delete --yes --wait=false shop")
		AwaitGone[corev1.Secret](t, w.Cluster, "argocd/sublet-shop")
		Eventually(t, func() error {
			return Fails(w.Get(t.Context(), client.ObjectKeyFromObject(project), project), apierrors.IsNotFound)
		})
	})
}
