package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/controlplane"
	. "github.com/sublet-dev/sublet/test/harness"
)

// It is not parallel, since Gateway tenants add CRDs to the host.
func TestServesWhatTheStockServerServes(t *testing.T) {
	tenant := newTenant(t)
	version, err := tenant.Typed.Discovery().ServerVersion()
	Must(t, err)
	Must(t, Same(version.GitVersion, controlplane.KubernetesVersion))

	for _, legacy := range []bool{false, true} {
		resources := func(c *Cluster) map[string][]metav1.APIResource {
			client := discovery.NewDiscoveryClientForConfigOrDie(c.Config)
			client.UseLegacyDiscovery = legacy
			_, lists, err := client.ServerGroupsAndResources()
			Must(t, err)
			all := map[string][]metav1.APIResource{}
			for _, list := range lists {
				for i := range list.APIResources {
					list.APIResources[i].StorageVersionHash = ""
				}
				all[list.GroupVersion] = list.APIResources
			}
			maps.DeleteFunc(all, func(version string, _ []metav1.APIResource) bool {
				return version == "sublet.dev/v1alpha1" || version == "snapshot.storage.k8s.io/v1" || strings.HasPrefix(version, "metrics.k8s.io/")
			})
			return all
		}
		Must(t, Same(resources(tenant.Cluster), resources(shared.Cluster)))
	}
	stock := slices.DeleteFunc(shared.Names(t, &rbacv1.ClusterRoleList{}), func(name string) bool { return strings.HasPrefix(name, "sublet") })
	Must(t, Same(tenant.Names(t, &rbacv1.ClusterRoleList{}), stock))
	Must(t, Same(tenant.Names(t, &rbacv1.RoleList{}), shared.Names(t, &rbacv1.RoleList{})))
}

func TestRolesHoldFromTheNextRequest(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	account := tenant.WithToken(t, token(t, tenant, "default"))
	list := func() error { return account.List(t.Context(), &corev1.PodList{}, client.InNamespace("default")) }
	for range 20 {
		Must(t, Fails(list(), apierrors.IsForbidden))
		binding := &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "view"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "admin"},
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: "default"}},
		}
		Must(t, tenant.Create(t.Context(), binding))
		Must(t, list())
		Must(t, tenant.Delete(t.Context(), binding))
	}
}

func TestRolesAggregate(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widgets, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}
rules: [{apiGroups: [example.com], resources: [widgets], verbs: [get]}]`)
	Await(t, tenant.Cluster, "admin", func(role *rbacv1.ClusterRole) error {
		return Holds(slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "widgets") }), "admin has no widgets")
	})
}

func TestWatchSeesOnlyItsTenant(t *testing.T) {
	t.Parallel()
	a, b := newTenant(t), newTenant(t)
	events, err := a.Watch(t.Context(), &corev1.SecretList{})
	Must(t, err)
	defer events.Stop()
	b.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: theirs}}")
	a.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: ours}}")
	event := <-events.ResultChan()
	Must(t, errors.Join(Same(event.Type, watch.Added), Same(event.Object.(*corev1.Secret).Name, "ours")))
}

func TestServerSideApplyTracksOwners(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: mine}}")
	Edit(t, tenant.Cluster, "c", "", func(configMap *corev1.ConfigMap) { configMap.Data["a"] = "theirs" })
	Must(t, Fails(tenant.TryApply(t.Context(), "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: mine}}"), apierrors.IsConflict))
}

func TestAdmissionWebhooks(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	backend := newBackend(t, tenant, admit(func(_ *http.Request, request *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		if request.Kind.Kind == "Secret" {
			return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "no secrets here"}}
		}
		return admissionv1.AdmissionResponse{
			Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: []byte(`[{"op": "add", "path": "/data", "value": {"by": "webhook"}}]`),
		}
	}))
	tenant.Put(t, "%s\n---%s", webhookYAML("Validating", "secrets", backend.service()), webhookYAML("Mutating", "configmaps", backend.service()))
	Refused(t, createSecret(t, tenant.Cluster), "no secrets here")
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "c"}}
	Must(t, tenant.Create(t.Context(), configMap))
	Must(t, Same(configMap.Data["by"], "webhook"))
	Must(t, createSecret(t, newTenant(t).Cluster))
}

func TestAdmissionPolicies(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, `
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: limits}, data: {message: ask first}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: test}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}
  validations: [{expression: "false", messageExpression: string(params.data.message)}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: test}
spec: {policyName: test, validationActions: [Deny], paramRef: {namespace: default, name: limits, parameterNotFoundAction: Deny}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: test}
spec:
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "add", path: "/data", value: {"by": "policy"}}]'}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: test}
spec: {policyName: test}`)
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "c-"}}
	Must(t, errors.Join(tenant.Create(t.Context(), configMap), Same(configMap.Data["by"], "policy")))
	Refused(t, createSecret(t, tenant.Cluster), "ask first")
}

func TestQuotaAndLimitRanges(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, `
{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: "1"}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, default: {cpu: 100m}}]}}`)
	used := func(want string) {
		Await(t, tenant.Cluster, "q", func(quota *corev1.ResourceQuota) error {
			count, counted := quota.Status.Used[corev1.ResourcePods]
			return errors.Join(Same(counted, true), Same(count.String(), want))
		})
	}
	used("0")
	first := runPod(t, tenant, "first")
	Must(t, Same(first.Spec.Containers[0].Resources.Limits.Cpu().String(), "100m"))
	Refused(t, tenant.TryApply(t.Context(), podYAML("second", "")), "exceeded quota")
	Must(t, tenant.Delete(t.Context(), first))
	used("0")
}

func TestSignsClientCertificates(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "alice"}, nil, nil)
	Must(t, errors.Join(keyErr, err))
	Must(t, tenant.Create(t.Context(), &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: "alice"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	}))
	Edit(t, tenant.Cluster, "alice", "approval", func(csr *certificatesv1.CertificateSigningRequest) {
		csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
	})
	signed := Await(t, tenant.Cluster, "alice", func(csr *certificatesv1.CertificateSigningRequest) error {
		return Holds(len(csr.Status.Certificate) > 0, "not signed")
	})
	name, err := whoAmI(t, tenant.As(t, func(config *rest.Config) { config.CertData, config.KeyData = signed.Status.Certificate, keyPEM }))
	Must(t, errors.Join(err, Same(name, "alice")))
}

func TestSystemServicesComeBack(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	old := Await[corev1.Service](t, tenant.Cluster, "kubernetes", nil)
	Must(t, tenant.Delete(t.Context(), old))
	Await(t, tenant.Cluster, "kubernetes", func(service *corev1.Service) error { return Same(service.Spec.ClusterIP, old.Spec.ClusterIP) })
}
