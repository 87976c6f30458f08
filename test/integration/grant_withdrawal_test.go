package integration

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func TestRevokedGrantsWithdrawIngresses(t *testing.T) {
	t.Parallel()
	const bufferKey = nginxPrefix + "proxy-buffer-size"
	const annotations = "annotations: [" + authURLKey + ", " + bufferKey + "]"
	runWithIngressTenants(t, "network: {"+annotations+"}", func(t *testing.T, tenant ingressTenant) {
		tenant.Put(t, "%s", ingressYAML("shop", tenant.buildHostname("shop"), "", edgeClassField))
		tenant.Put(t, "%s", ingressYAML("login", tenant.buildHostname("login"), authURLKey+": 'https://login.example'", edgeClassField))
		tenant.Put(t, "%s", ingressYAML("kept", tenant.buildHostname("kept"), bufferKey+": 8k", edgeClassField))
		tenant.waitUntilPublished(t, "shop")
		tenant.waitUntilPublished(t, "login")
		keptUID := tenant.waitUntilPublished(t, "kept").UID

		tenant.setSpec(t, fmt.Sprintf("network: {hosts: [%s, %s]}", tenant.buildHostname("kept"), tenant.buildHostname("login")))
		tenant.waitUntilWithdrawn(t, "shop")
		tenant.waitUntilWithdrawn(t, "login")
		Await(t, shared.Cluster, tenant.getHostKey("kept"), func(host *networkingv1.Ingress) error {
			return errors.Join(Same(host.Annotations[bufferKey], ""), Same(host.UID, keptUID), Same(*host.Spec.IngressClassName, "edge"))
		})
		Must(t, Same(Await[networkingv1.Ingress](t, tenant.Cluster, "kept", nil).Annotations, map[string]string{bufferKey: "8k"}))
		Refused(t, tenant.TryApply(t.Context(), ingressYAML("shop", tenant.buildHostname("shop"), "example.com/revision: '2'", edgeClassField)), "spec.network.hosts")

		tenant.setSpec(t, "network: {"+annotations+"}")
		tenant.waitUntilPublished(t, "shop")
		Must(t, Same(tenant.waitUntilPublished(t, "login").Annotations[authURLKey], "https://login.example"))

		tenant.setSpec(t, "classes: {ingress: [other]}")
		tenant.waitUntilWithdrawn(t, "kept")
	})
}

func TestRevokedGrantsWithdrawLoadBalancers(t *testing.T) {
	t.Parallel()
	const rangesKey, annotations = corev1.AnnotationLoadBalancerSourceRangesKey, "annotations: ['service.beta.kubernetes.io/*']"
	runWithIngressTenants(t, "network: {loadBalancers: true, "+annotations+"}", func(t *testing.T, tenant ingressTenant) {
		tenant.Put(t, "%s", buildAnnotatedService("web", rangesKey+": 192.0.2.0/24", "type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerSourceRanges: [192.0.2.0/25]"))
		before := tenant.waitForHostServiceType(t, "web", corev1.ServiceTypeLoadBalancer)
		tenant.setSpec(t, "network: {"+annotations+"}")
		tenant.waitForHostServiceType(t, "web", corev1.ServiceTypeNodePort)

		// A replace in the meantime does not lose the balancer's settings.
		Edit(t, tenant.Cluster, "web", "", func(service *corev1.Service) { service.Labels = map[string]string{"revision": "2"} })
		tenant.setSpec(t, "network: {loadBalancers: true}")
		after := tenant.waitForHostServiceType(t, "web", corev1.ServiceTypeLoadBalancer)
		after.Spec.HealthCheckNodePort = before.Spec.HealthCheckNodePort // In Gateway mode the host allocates a new one.
		Must(t, errors.Join(Same(after.Spec, before.Spec), Same(after.Annotations[rangesKey], "192.0.2.0/24")))
	})
}

func TestRevokedPoolClosesAGatewayTenantsPorts(t *testing.T) {
	t.Parallel()
	const grant = "network: {sharedLoadBalancers: {pool: revoked}}"
	shared.PutPool(t, "revoked", "")
	shared.ProvideAddresses(t, "revoked")
	tenant := shared.createIngressTenant(t, "Gateway", grant)
	tenant.Put(t, "%s", ClaimYAML("web", "ports: [{port: 80}]"))
	tenant.AwaitClaim(t, "web", "Listening")
	tenant.setSpec(t, "")
	Await(t, shared.Cluster, tenant.getHostKey("web"), func(request *v1alpha1.SharedLoadBalancer) error {
		return errors.Join(Same(request.Status.Address, ""), Same(len(request.Spec.Ports), 1), Same(meta.IsStatusConditionFalse(request.Status.Conditions, v1alpha1.ConditionReady), true))
	})
	tenant.setSpec(t, grant)
	shared.AwaitClaim(t, tenant.getHostKey("web"), "Listening")
}

func TestRevokedGrantsApplyToASleepingTenant(t *testing.T) {
	t.Parallel()
	shared.Put(t, edgeIngressClassYAML)
	shared.PutPool(t, "asleep", "")
	const grants = "network: {loadBalancers: true, sharedLoadBalancers: {pool: asleep}, annotations: [" + authURLKey + "]}"
	tenant := shared.createIngressTenant(t, "Virtual", grants)
	Await[networkingv1.IngressClass](t, tenant.Cluster, "edge", nil)
	for name, annotations := range map[string]string{"shop": "", "kept": "", "login": authURLKey + ": 'https://login.example'"} {
		tenant.Put(t, "%s", ingressYAML(name, tenant.buildHostname(name), annotations, edgeClassField))
		tenant.waitUntilPublished(t, name)
	}
	tenant.Put(t, "%s", buildAnnotatedService("web", "", "type: LoadBalancer"))
	Eventually(t, func() error { return tenant.TryApply(t.Context(), ClaimYAML("web", "ports: [{port: 80}]")) })
	Await[v1alpha1.SharedLoadBalancer](t, shared.Cluster, tenant.getHostKey("web"), nil)
	keptUID := tenant.waitUntilPublished(t, "kept").UID
	putToSleep(t, shared, tenant.Tenant)

	tenant.setSpec(t, fmt.Sprintf("network: {hosts: [%s, %s]}", tenant.buildHostname("kept"), tenant.buildHostname("login")))
	tenant.waitUntilWithdrawn(t, "shop")
	tenant.waitUntilWithdrawn(t, "login")
	tenant.waitForHostServiceType(t, "web", corev1.ServiceTypeNodePort)
	AwaitGone[v1alpha1.SharedLoadBalancer](t, shared.Cluster, tenant.getHostKey("web"))
	shared.AwaitReason(t, tenant.Name, v1alpha1.ReasonAsleep)
	Must(t, Same(tenant.waitUntilPublished(t, "kept").UID, keptUID))

	tenant.setSpec(t, "sync: {disabled: [Ingress]}")
	tenant.waitUntilWithdrawn(t, "kept")
	tenant.setSpec(t, grants)
	Must(t, createSecret(t, tenant.Cluster))
	tenant.waitUntilPublished(t, "shop")
	tenant.waitForHostServiceType(t, "web", corev1.ServiceTypeLoadBalancer)
}

func TestSleepRemovesManualEndpointSlices(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "isolation: {allowedRanges: [192.0.2.0/24]}")
	podAddress := runPod(t, tenant, "web").Status.PodIP
	tenant.Put(t, "%s", serviceYAML("manual", "ports: [{port: 80}]"))
	tenant.Put(t, `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: manual, labels: {kubernetes.io/service-name: manual}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}, {addresses: [%s]}]}`, podAddress)
	Await(t, shared.Cluster, onHost(tenant, "manual"), func(host *discoveryv1.EndpointSlice) error { return Same(len(host.Endpoints), 2) })

	putToSleep(t, shared, tenant)
	Must(t, Fails(shared.Get(t.Context(), Key(onHost(tenant, "manual")), &discoveryv1.EndpointSlice{}), apierrors.IsNotFound))

	Must(t, createSecret(t, tenant.Cluster))
	Await(t, shared.Cluster, onHost(tenant, "manual"), func(host *discoveryv1.EndpointSlice) error { return Contains(host.String(), "192.0.2.1") })
}

func TestRevokedGrantsApplyToEndpointsAndNewPods(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "isolation: {allowedRanges: [192.0.2.0/24]}, workloadIdentities: {default/default: bucket-writer}")
	shared.Put(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %s, name: bucket-writer}}", tenant.HostNamespace)
	tenant.Put(t, "%s", serviceYAML("manual", "ports: [{port: 80}]"))
	tenant.Put(t, `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: manual, labels: {kubernetes.io/service-name: manual}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]}`)
	Await(t, shared.Cluster, onHost(tenant, "manual"), func(host *discoveryv1.EndpointSlice) error { return Same(len(host.Endpoints), 1) })

	shared.Put(t, tenantYAML, tenant.Name, "")
	Await(t, shared.Cluster, onHost(tenant, "manual"), func(host *discoveryv1.EndpointSlice) error { return Same(len(host.Endpoints), 0) })
	Must(t, Same(runPodOnHost(t, tenant, "web").Spec.ServiceAccountName, "sublet-workload"))
}

func TestGatewayEndpointsFollowAllowedRanges(t *testing.T) {
	t.Parallel()
	tenant := shared.createIngressTenant(t, "Gateway", "isolation: {allowedRanges: [192.0.2.0/24, 198.51.100.0/24]}")
	const manifest = "{apiVersion: v1, kind: Endpoints, metadata: {name: manual}, subsets: [{%s, ports: [{port: 80}]}]}"
	for _, field := range []string{"addresses", "notReadyAddresses"} {
		Refused(t, tenant.TryApply(t.Context(), fmt.Sprintf(manifest, field+": [{ip: 203.0.113.1}]")), "spec.isolation.allowedRanges")
	}
	tenant.Put(t, "%s", serviceYAML("manual", "ports: [{port: 80}]"))
	tenant.Put(t, manifest, "addresses: [{ip: 192.0.2.1}, {ip: 198.51.100.1}]")

	tenant.setSpec(t, "isolation: {allowedRanges: [192.0.2.0/24]}")
	Await(t, tenant.Cluster, "manual", func(endpoints *corev1.Endpoints) error {
		return Same(endpoints.Subsets[0].Addresses, []corev1.EndpointAddress{{IP: "192.0.2.1"}})
	})
	tenant.setSpec(t, "")
	Await(t, tenant.Cluster, "manual", func(endpoints *corev1.Endpoints) error { return Same(len(endpoints.Subsets), 0) })
}
