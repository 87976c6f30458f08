package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

func TestSecretsAreEncryptedInTheStore(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	tenant := w.NewTenant(t, "")
	tenant.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: closely-held}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: for-all-to-see}}")
	Must(t, w.stop())
	secret := Await[corev1.Secret](t, w.Cluster, v1alpha1.SystemNamespace+"/store-key", nil)
	var stored strings.Builder
	Must(t, filepath.WalkDir(filepath.Join(w.dir, "data"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			stored.WriteString(read(t, path))
		}
		return err
	}))
	Must(t, Holds(strings.Contains(stored.String(), "for-all-to-see"), "the test does not read the store"))
	for _, hidden := range []string{"closely-held", "tokenKey", string(secret.Data["key"])} {
		Must(t, Holds(!strings.Contains(stored.String(), hidden), "the data directory holds %q", hidden))
	}

	replaceKey := func(key []byte) {
		Edit(t, w.Cluster, v1alpha1.SystemNamespace+"/store-key", "", func(secret *corev1.Secret) { secret.Finalizers = nil })
		Must(t, w.Delete(t.Context(), secret))
		Refused(t, w.serve("data"), "has no Secret sublet-system/store-key", "restore it")
		Must(t, w.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: secret.Namespace, Name: secret.Name}, Data: map[string][]byte{"key": key}}))
	}
	replaceKey(make([]byte, store.KeySize))
	Refused(t, w.serve("data"), "was not written with the key")
	replaceKey(secret.Data["key"])
	Must(t, w.serve("data"))
	Must(t, Same(string(Await[corev1.Secret](t, tenant.Cluster, "s", nil).Data["a"]), "closely-held"))
}

func TestAuditLog(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: unlogged}}")
	shared.Put(t, tenantYAML, tenant.Name, "audit: RequestResponse")
	shared.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)
	issued := token(t, tenant, "default")
	tenant.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: closely-held}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: logged}}")
	_, _ = whoAmI(t, tenant.WithToken(t, "wrong"))
	_ = createSecret(t, tenant.As(t, func(config *rest.Config) { config.Impersonate.UserName = "alice" }))

	var log string
	Eventually(t, func() error {
		log = read(t, filepath.Join(shared.dir, "data", "audit", tenant.Name+".log"))
		return Contains(log, `"username":"admin"`, `"resource":"secrets"`, `"a":"logged"`, `"code":401`, `"impersonatedUser":{"username":"alice"`)
	})
	for _, hidden := range []string{"unlogged", "closely-held", base64.StdEncoding.EncodeToString([]byte("closely-held")), issued} {
		Must(t, Holds(!strings.Contains(log, hidden), "the log holds %q", hidden))
	}
}

func TestOwnershipLabelsCannotBeChanged(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	runPod(t, tenant, "web")
	owned := func(host *corev1.Pod) []string {
		return []string{host.Labels[v1alpha1.TenantLabel], host.Labels[translate.NamespaceKey], host.Labels["sublet.dev/own-egress"], host.Annotations[translate.UIDKey]}
	}
	before := owned(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "web"), nil))
	hostNamespace := Await[corev1.Namespace](t, shared.Cluster, tenant.HostNamespace, nil)
	forged := func(round string) map[string]string {
		return map[string]string{
			v1alpha1.TenantLabel: "other", translate.NamespaceKey: "other", translate.UIDKey: "other", "sublet.dev/own-egress": "true",
			"pod-security.kubernetes.io/enforce": "privileged", "round": round,
		}
	}
	asJSON := func(round string) []byte {
		return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "labels": %s, "annotations": %[1]s}}`, mustJSON(t, forged(round)))
	}
	pods := tenant.Typed.CoreV1().Pods("default")
	patch := func(kind types.PatchType, force *bool, subresource ...string) func(string) {
		return func(round string) {
			_, err := pods.Patch(t.Context(), "web", kind, asJSON(round), metav1.PatchOptions{FieldManager: "forger", Force: force}, subresource...)
			Must(t, err)
		}
	}
	for round, forge := range map[string]func(string){
		"update": func(round string) {
			Edit(t, tenant.Cluster, "web", "", func(pod *corev1.Pod) { pod.Labels, pod.Annotations = forged(round), forged(round) })
		},
		"patch":  patch(types.MergePatchType, nil),
		"apply":  patch(types.ApplyPatchType, new(true)),
		"status": patch(types.MergePatchType, nil, "status"),
		"finalize": func(round string) {
			Edit(t, tenant.Cluster, "default", "finalize", func(namespace *corev1.Namespace) { namespace.Labels = forged(round) })
		},
	} {
		forge(round)
		host := Await(t, shared.Cluster, onHost(tenant, "web"), func(host *corev1.Pod) error {
			return Holds(slices.Contains(slices.Collect(maps.Values(host.Labels)), round), "the %s has not reached the host", round)
		})
		Must(t, Same(owned(host), before))
	}
	Must(t, Same(Await[corev1.Namespace](t, shared.Cluster, tenant.HostNamespace, nil).Labels, hostNamespace.Labels))
}

func mustJSON(t *testing.T, value map[string]string) []byte {
	t.Helper()
	encoded, err := json.Marshal(value)
	Must(t, err)
	return encoded
}

func TestAServicesStatusNeverReachesTheHost(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s", serviceYAML("web", "type: LoadBalancer, ports: [{port: 80}]"))
	Edit(t, tenant.Cluster, "web", "status", func(service *corev1.Service) {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.9"}}
	})
	Edit(t, tenant.Cluster, "web", "", func(service *corev1.Service) { service.Labels = map[string]string{"round": "second"} })
	host := Await(t, shared.Cluster, onHost(tenant, "web"), func(host *corev1.Service) error { return Contains(host.String(), "second") })
	Must(t, Holds(!strings.Contains(host.String(), "203.0.113.9"), "the host has %v", host))
}

func TestTheHostsOwnAddressesAndNodesAreClosed(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	tenant := w.NewTenant(t, "nodes: {show: All}")
	tenant.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all}, spec: {podSelector: {}, policyTypes: [Egress], egress: [{}]}}")
	Edit(t, w.Cluster, "simulated-1", "status", func(node *corev1.Node) {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "203.0.113.7"})
	})
	for _, policy := range []string{tenant.HostNamespace + "/sublet-isolation", onHost(tenant, "all")} {
		Await(t, w.Cluster, policy, func(policy *networkingv1.NetworkPolicy) error { return Contains(policy.String(), "203.0.113.7/32") })
	}

	// A pod that tolerates everything still keeps off a node that is set aside.
	Edit(t, w.Cluster, "simulated-1", "", func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "example.com/reserved", Effect: corev1.TaintEffectNoSchedule}}
	})
	AwaitGone[corev1.Node](t, tenant.Cluster, "simulated-1")
	for name, toleration := range map[string]string{"any": "{operator: Exists}", "named": "{key: example.com/reserved, operator: Exists}"} {
		tenant.Put(t, "%s", podYAML(name, "nodeName: simulated-1, tolerations: ["+toleration+"]"))
		Await(t, tenant.Cluster, name, func(pod *corev1.Pod) error { return Contains(pod.Status.String(), "untolerated taint") })
	}
	w.Put(t, tenantYAML, tenant.Name, "placement: {tolerableTaints: [example.com/reserved]}")
	tenant.ReadyPod(t, "any")
	tenant.ReadyPod(t, "named")
}
