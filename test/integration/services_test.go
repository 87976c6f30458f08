package integration

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func serviceYAML(name, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {namespace: %s, name: %s}\nspec: {%s}", Key(name).Namespace, Key(name).Name, spec)
}

func hostServices(t *testing.T, tenant *Tenant) []string {
	t.Helper()
	return shared.Names(t, &corev1.ServiceList{}, client.InNamespace(tenant.HostNamespace), client.HasLabels{"sublet.dev/namespace"})
}

func TestTheHostAllocatesAddresses(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	newService := func() *corev1.Service {
		return &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
			Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{
				{Name: "tcp", Port: 53}, {Name: "udp", Port: 53, Protocol: corev1.ProtocolUDP}, {Name: "http", Port: 80},
			}},
		}
	}
	dry := newService()
	Must(t, tenant.Create(t.Context(), dry, client.DryRunAll))
	Must(t, errors.Join(Contains(dry.Spec.ClusterIP, "10.96."), Same(hostServices(t, tenant), nil)))

	service := newService()
	Must(t, tenant.Create(t.Context(), service))
	host := Await[corev1.Service](t, shared.Cluster, onHost(tenant, "web"), nil)
	Must(t, errors.Join(Same(service.Spec.ClusterIP, host.Spec.ClusterIP), Same(service.Spec.Ports, host.Spec.Ports)))
	Must(t, Fails(tenant.Create(t.Context(), newService()), apierrors.IsAlreadyExists))
	Must(t, Same(Await[corev1.Service](t, shared.Cluster, onHost(tenant, "web"), nil).UID, host.UID))

	// A deleted copy comes back as it was.
	Must(t, shared.Delete(t.Context(), host))
	Await(t, shared.Cluster, onHost(tenant, "web"), func(again *corev1.Service) error { return Same(again.Spec, host.Spec) })
	Must(t, tenant.Delete(t.Context(), service))
	AwaitGone[corev1.Service](t, shared.Cluster, onHost(tenant, "web"))
}

func TestServicesChangeType(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	for _, step := range []struct {
		spec      string
		nodePorts int
	}{
		{"type: ExternalName, externalName: example.com", 0},
		{"type: ClusterIP", 0},
		{"type: NodePort", 1},
		{"type: LoadBalancer, externalTrafficPolicy: Local", 2},
		{"type: ClusterIP", 0},
		{"type: LoadBalancer, allocateLoadBalancerNodePorts: false", 0},
	} {
		tenant.Put(t, "%s", serviceYAML("web", "ports: [{port: 80}], "+step.spec))
		service := Await[corev1.Service](t, tenant.Cluster, "web", nil)
		if service.Spec.Type == corev1.ServiceTypeExternalName {
			Must(t, Same(hostServices(t, tenant), nil))
			continue
		}
		Await(t, shared.Cluster, onHost(tenant, "web"), func(host *corev1.Service) error {
			var have, want []int32
			for _, port := range host.Spec.Ports {
				if port.NodePort != 0 {
					have = append(have, port.NodePort)
				}
			}
			for _, port := range []int32{service.Spec.Ports[0].NodePort, service.Spec.HealthCheckNodePort} {
				if port != 0 {
					want = append(want, port)
				}
			}
			return errors.Join(Same(have, want), Same(len(want), step.nodePorts), Same(host.Spec.ClusterIP, service.Spec.ClusterIP),
				Holds(host.Spec.Type != corev1.ServiceTypeLoadBalancer, "the host has a load balancer"))
		})
	}
}

func TestRefusedServicesLeaveNothing(t *testing.T) {
	t.Parallel()
	first, second := newTenant(t), newTenant(t)
	const taken = "type: NodePort, ports: [{port: 80, nodePort: 30007}]"
	first.Put(t, "%s", serviceYAML("web", taken))
	Refused(t, second.TryApply(t.Context(), serviceYAML("web", taken)), `Service "web" is invalid`, "already allocated")
	Refused(t, second.TryApply(t.Context(), serviceYAML("web", "externalIPs: [192.0.2.1], ports: [{port: 80}]")), "externalIPs")
	Refused(t, second.TryApply(t.Context(), serviceYAML("missing/web", "ports: [{port: 80}]")), "not found")
	Must(t, Same(hostServices(t, second), nil))

	second.Put(t, "%s", serviceYAML("web", "ports: [{port: 80}]"))
	Refused(t, second.TryApply(t.Context(), serviceYAML("web", taken)), "already allocated")
	Refused(t, second.TryApply(t.Context(), serviceYAML("web", "type: NodePort, externalIPs: [192.0.2.1], ports: [{port: 80}]")), "externalIPs")
	Must(t, Same(Await[corev1.Service](t, shared.Cluster, onHost(second, "web"), nil).Spec.Type, corev1.ServiceTypeClusterIP))
}

// ownPort is where the tenant's pods would reach one of its host Services.
func ownPort(t *testing.T, w *world, tenant *Tenant, service string) string {
	t.Helper()
	return net.JoinHostPort("127.0.0.1", Await[corev1.Service](t, w.Cluster, tenant.HostNamespace+"/"+service, nil).Spec.Ports[0].TargetPort.String())
}

// resolve returns the data of each record in the answer, or else the response code.
func resolve(t *testing.T, tenant *Tenant, network, name string, kind uint16) string {
	t.Helper()
	answer, _, err := (&dns.Client{Net: network}).Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), ownPort(t, shared, tenant, v1alpha1.DNSService))
	if err != nil {
		return err.Error()
	}
	if len(answer.Answer) == 0 {
		return dns.RcodeToString[answer.Rcode]
	}
	var data []string
	for _, record := range answer.Answer {
		data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	return strings.Join(data, ", ")
}

func TestDNS(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t), newTenant(t)
	tenant.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: work}}")
	for name, spec := range map[string]string{
		"work/web": "ports: [{name: http, port: 80}]",
		"db":       "clusterIP: None, selector: {app: db-0}, ports: [{name: sql, port: 5432}]",
		"alias":    "type: ExternalName, externalName: web.work.svc.cluster.local",
		"loop":     "type: ExternalName, externalName: loop.default.svc.cluster.local",
	} {
		tenant.Put(t, "%s", serviceYAML(name, spec))
	}
	tenant.Put(t, "%s", podYAML("db-0", "hostname: db-0, subdomain: db"))
	pod, web := tenant.ReadyPod(t, "db-0").Status.PodIP, Await[corev1.Service](t, tenant.Cluster, "work/web", nil).Spec.ClusterIP
	reverse := func(ip string) string {
		name, err := dns.ReverseAddr(ip)
		Must(t, err)
		return name
	}
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"db.default.svc.cluster.local", dns.TypeA, pod},
		{"db-0.db.default.svc.cluster.local", dns.TypeA, pod},
		{"WEB.work.svc.Cluster.Local", dns.TypeA, web},
		{"web.work.svc.cluster.local", dns.TypeAAAA, "NOERROR"},
		{"web.default.svc.cluster.local", dns.TypeA, "NXDOMAIN"},
		{"_http._tcp.web.work.svc.cluster.local", dns.TypeSRV, "0 100 80 web.work.svc.cluster.local."},
		{"_sql._tcp.db.default.svc.cluster.local", dns.TypeSRV, "0 100 5432 db-0.db.default.svc.cluster.local."},
		{"alias.default.svc.cluster.local", dns.TypeA, "web.work.svc.cluster.local., " + web},
		{"10-1-2-3.work.pod.cluster.local", dns.TypeA, "10.1.2.3"},
		{"2001-db8--1.work.pod.cluster.local", dns.TypeAAAA, "2001:db8::1"},
		{"dns-version.cluster.local", dns.TypeTXT, `"1.1.0"`},
		{reverse(web), dns.TypePTR, "web.work.svc.cluster.local."},
		{reverse(pod), dns.TypePTR, "db-0.db.default.svc.cluster.local."},
		{"loop.default.svc.cluster.local", dns.TypeA, "SERVFAIL"},
	} {
		for _, network := range []string{"udp", "tcp"} {
			Eventually(t, func() error { return Same(resolve(t, tenant, network, c.name, c.kind), c.want) })
		}
	}
	Must(t, Same(resolve(t, other, "udp", "web.work.svc.cluster.local", dns.TypeA), "NXDOMAIN"))
	Must(t, Same(resolve(t, other, "udp", reverse(web), dns.TypePTR), "NXDOMAIN"))
}
