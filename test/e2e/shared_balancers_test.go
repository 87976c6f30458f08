//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/sublet-dev/sublet/test/harness"
)

// ask returns what a pod's UDP server says that its name is, or else the error.
func ask(t *testing.T, address string) string {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "udp", address)
	Must(t, err)
	defer conn.Close()
	Must(t, conn.SetDeadline(time.Now().Add(time.Second)))
	_, _ = conn.Write([]byte("hostname"))
	answer := make([]byte, 100)
	n, err := conn.Read(answer)
	if err != nil {
		return err.Error()
	}
	return string(answer[:n])
}

func sharedBalancers(t *testing.T, s *Server, a *user) {
	need(t, slices.Contains(hostHas(t, s, "namespaces"), "metallb-system"), "MetalLB")
	s.Host.PutPool(t, "e2e", "capacity: 30, removeEmptyAfter: 1s")
	b := createTenant(t, s, "network: {sharedLoadBalancers: {pool: e2e, allServices: true}}")
	defer s.DeleteTenants(t, b.Name)
	host, namespace := &user{Tenant: &Tenant{Cluster: s.Host}, shell: s.Shell}, "plain-"+a.Name
	c := createTenant(t, s, gatewayMode+", network: {sharedLoadBalancers: {pool: e2e}}")
	defer s.DeleteTenants(t, c.Name)
	host.kubectl(t, "create namespace "+namespace)
	defer host.kubectl(t, "delete loadbalancerpool/e2e namespace/"+namespace)
	a.run(t, "of-a", "")
	b.run(t, "of-b", "")
	c.run(t, "of-c", "")
	host.run(t, namespace+"/plain", "")

	const ports = "ports: [{name: web, port: %d, targetPort: 8080}, {name: echo, port: %[1]d, targetPort: 8081, protocol: UDP}]"
	a.Put(t, "%s", ClaimYAML("of-a", fmt.Sprintf(ports, 4001)))
	b.Put(t, "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, selector: {app: of-b}, "+ports+"}}", 4002)
	host.Put(t, "%s", ClaimYAML(namespace+"/plain", "pool: e2e, "+fmt.Sprintf(ports, 4003)))
	c.Put(t, "%s", ClaimYAML("of-c", fmt.Sprintf(ports, 4004)))
	address := a.AwaitClaim(t, "of-a", "Listening").Address
	Must(t, Contains(a.kubectl(t, "get slb"), address, "4001/TCP,4001/UDP"))
	b.kubectl(t, "wait service/web --timeout=1m --for=jsonpath={.status.loadBalancer.ingress[0].ip}="+address)
	for port, pod := range map[string]string{":4001": "of-a", ":4002": "of-b", ":4003": "plain", ":4004": "of-c"} {
		Eventually(t, func() error {
			return errors.Join(Same(fetch(t, "http://"+address+port+"/hostname", ""), pod), Same(ask(t, address+port), pod))
		})
	}

	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address+":4001")
	Must(t, err)
	defer conn.Close()
	answers := bufio.NewReader(conn)
	stillOpen := func() {
		Must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
		_, _ = io.WriteString(conn, "GET /hostname HTTP/1.1\r\nHost: x\r\n\r\n")
		response, err := http.ReadResponse(answers, nil)
		Must(t, err)
		body, err := io.ReadAll(response.Body)
		Must(t, errors.Join(err, response.Body.Close(), Same(string(body), "of-a")))
	}
	for i := range 20 {
		name := fmt.Sprint(namespace, "/passing-", i)
		host.Put(t, "%s", strings.Replace(ClaimYAML(name, "pool: e2e, ports: [{targetPort: 8080}]"), "selector: {app: "+Key(name).Name, "selector: {app: plain", 1))
		status := host.AwaitClaim(t, name, "Listening")
		Eventually(t, func() error {
			return Same(fetch(t, fmt.Sprint("http://", address, ":", status.Ports[0].Port, "/hostname"), ""), "plain")
		})
		stillOpen()
		host.kubectl(t, "delete slb -n "+namespace+" "+Key(name).Name)
	}

	b.kubectl(t, "delete service web")
	Eventually(t, func() error {
		dialed, err := (&net.Dialer{Timeout: time.Second}).DialContext(t.Context(), "tcp", address+":4002")
		if err == nil {
			_ = dialed.Close()
		}
		return Holds(err != nil && ask(t, address+":4002") != "of-b", "the port still answers")
	})
	stillOpen()
}
