//go:build e2e

package e2e

import (
	"testing"

	. "github.com/sublet-dev/sublet/test/harness"
)

func reach(address string) string { return "curl -sm2 " + address + "/hostname || echo blocked" }

func ownEndpoints(t *testing.T, s *Server, u *user) {
	neighbour := createTenant(t, s, "")
	defer s.DeleteTenants(t, neighbour.Name)
	u.kubectl(t, "create namespace work")
	own, theirs := u.run(t, "work/web", ""), neighbour.run(t, "web", "")
	u.run(t, "client", "")
	u.Put(t, `
{apiVersion: v1, kind: Service, metadata: {namespace: work, name: manual}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: manual.work.svc.cluster.local}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: work, name: mine, labels: {kubernetes.io/service-name: manual}}
addressType: IPv4
endpoints: [{addresses: [%s]}, {addresses: [%s]}]
ports: [{port: 8080}]`, own, theirs)
	u.expect(t, "client", reach("alias"), "web")
	awaitEvent(t, u, "EndpointsRefused", theirs)
	Must(t, Same(s.Shell.Run(t, "kubectl", "get", "endpointslices", "-n", u.HostNamespace, "-l", "sublet.dev/name=mine,endpointslice.kubernetes.io/managed-by=sublet.dev",
		"-o", "jsonpath={..addresses[*]}"), own))
}

func networkPolicies(t *testing.T, s *Server, u *user) {
	neighbour := createTenant(t, s, "")
	defer s.DeleteTenants(t, neighbour.Name)
	u.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: work, labels: {team: a}}}")
	web, theirs := u.run(t, "work/web", "")+":8080", neighbour.run(t, "web", "")+":8080"
	u.run(t, "client", "")
	u.expect(t, "client", reach(web), "web")
	policy := func(namespace, spec string) {
		u.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: %s, name: p}, spec: {podSelector: {}, %s}}", namespace, spec)
	}
	const lookUp = "dig +short +time=1 +tries=1 dns-version.cluster.local TXT | grep -c 1.1.0"

	policy("default", "policyTypes: [Egress]")
	u.expect(t, "client", reach(web), "blocked")
	u.expect(t, "client", lookUp, "0")
	policy("default", "policyTypes: [Egress], egress: [{to: [{namespaceSelector: {matchLabels: {team: a}}}]}, {ports: [{port: 53, protocol: UDP}]}]")
	u.expect(t, "client", reach(web), "web")
	u.expect(t, "client", lookUp, "1")
	u.kubectl(t, "label namespace work team-")
	u.expect(t, "client", reach(web), "blocked")

	// Allowing all does not open the tenant's boundary.
	policy("default", "policyTypes: [Egress], egress: [{}, {to: [{ipBlock: {cidr: 0.0.0.0/0}}, {namespaceSelector: {}}]}]")
	u.expect(t, "client", reach(web), "web")
	Must(t, Same(u.try(t, "client", reach(theirs)).Out, "blocked\n"))

	policy("work", "policyTypes: [Ingress]")
	u.expect(t, "client", reach(web), "blocked")
	policy("work", "policyTypes: [Ingress], ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: client}}}]}]")
	u.expect(t, "client", reach(web), "web")
}

func ingress(t *testing.T, s *Server, u *user) {
	need(t, len(hostHas(t, s, "ingressclasses")) > 0, "ingress controller")
	host := u.Name + ".example.com"
	u.run(t, "web", "")
	u.kubectl(t, "expose pod web --port=80 --target-port=8080")
	u.kubectl(t, "create ingress web --rule="+host+"/*=web:80")
	const address = "jsonpath={.status.loadBalancer.ingress[0].ip}"
	u.kubectl(t, "wait ingress/web --timeout=2m --for="+address)
	url := "http://" + u.kubectl(t, "get ingress web -o "+address) + "/hostname"
	Eventually(t, func() error { return Same(fetch(t, url, host), "web") })
}

func gateway(t *testing.T, s *Server, u *user) {
	classes := hostHas(t, s, "gatewayclasses")
	need(t, len(classes) > 0, "Gateway controller")
	host := u.Name + ".example.com"
	u.kubectl(t, "create namespace work")
	u.run(t, "work/web", "")
	u.kubectl(t, "-n work expose pod web --port=80 --target-port=8080")
	u.Put(t, `
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: main}
spec: {gatewayClassName: %s, listeners: [{name: web, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {namespace: work, name: web}
spec: {parentRefs: [{namespace: default, name: main}], hostnames: [%s], rules: [{backendRefs: [{name: web, port: 80}]}]}`, classes[0], host)
	const address = "jsonpath={.status.addresses[0].value}"
	u.kubectl(t, "wait gateway/main --timeout=2m --for="+address)
	u.kubectl(t, "-n work wait httproute/web --timeout=2m --for=jsonpath={.status.parents[0].parentRef.name}=main")
	url := "http://" + u.kubectl(t, "get gateway main -o "+address) + "/hostname"
	Eventually(t, func() error { return Same(fetch(t, url, host), "web") })

	u.kubectl(t, "patch gateway main --type=json -p", `[{"op": "remove", "path": "/spec/listeners/0/allowedRoutes"}]`)
	Eventually(t, func() error { return Contains(fetch(t, url, host), "404") })
}
