//go:build e2e

package e2e

import (
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

const gatewayMode = "mode: Gateway"

func inCluster(url string) string {
	return `cd /var/run/secrets/kubernetes.io/serviceaccount && curl -sm5 --cacert ca.crt -H "Authorization: Bearer $(cat token)" ` + url
}

//go:embed testdata/chart
var shopChart embed.FS

func helm(t *testing.T, _ *Server, u *user) {
	_, err := exec.LookPath("helm")
	need(t, err == nil, "helm on this machine")
	dir := t.TempDir()
	Must(t, os.CopyFS(dir, shopChart))
	run := func(command string) {
		u.shell.Run(t, "helm", append(strings.Fields(strings.Replace(command, "testdata", filepath.Join(dir, "testdata"), 1)), "--namespace=store", "--wait", "--timeout=2m")...)
	}
	const widgets = "https://kubernetes.default/apis/example.com/v1/widgets | grep -o '\"color\":\"[a-z]*\"'"
	run("install shop testdata/chart --create-namespace --set color=red,image=" + agnhost)
	u.expect(t, "store/shop-0", "echo $COLOR | tee /data/first; "+inCluster(widgets), "red\n"+`"color":"red"`)
	run("upgrade shop testdata/chart --set color=blue,image=" + agnhost)
	u.expect(t, "store/shop-0", "echo $COLOR $(cat /data/first); "+inCluster(widgets), "blue red\n"+`"color":"blue"`)
	run("uninstall shop")
	Eventually(t, func() error {
		return Same(u.kubectl(t, "get all,widgets,secrets,clusterroles -n store -o name -l app.kubernetes.io/managed-by=Helm")+u.kubectl(t, "get pods -n store -o name"), "")
	})
}

func gatewayWalls(t *testing.T, s *Server, u *user) {
	neighbour, virtual := createTenant(t, s, gatewayMode), createTenant(t, s, "")
	defer s.DeleteTenants(t, neighbour.Name, virtual.Name)
	u.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: work, labels: {team: a}}}")
	web := u.run(t, "work/web", "") + ":8080"
	u.run(t, "client", "")
	u.kubectl(t, "-n work expose pod web --port=80 --target-port=8080")
	u.kubectl(t, "create service externalname alias --external-name=web.work.svc.cluster.local")
	u.expect(t, "client", reach("web.work"), "web")
	u.expect(t, "client", reach("alias"), "web")

	for _, other := range []*user{neighbour, virtual} {
		theirs := other.run(t, "web", "") + ":8080"
		other.expect(t, "web", reach(theirs), "web")
		other.expect(t, "web", reach(web)+"; dig +short web.work.svc.cluster.local | wc -l", "blocked\n0")
		u.expect(t, "client", reach(theirs), "blocked")
	}
	u.expect(t, "client", connects(Await[corev1.Service](t, s.Host, "kubernetes", nil).Spec.ClusterIP+":443"), "blocked")

	// The pod's token works in the tenant, by the tenant's RBAC, and nowhere else.
	u.expect(t, "client", inCluster("-o /dev/null -w '%{http_code}' https://$KUBERNETES_SERVICE_HOST/api/v1/namespaces/$(cat namespace)/pods"), "403")
	u.kubectl(t, "create rolebinding viewer --clusterrole=view --serviceaccount=default:default")
	u.expect(t, "client", inCluster(`https://$KUBERNETES_SERVICE_HOST/api/v1/namespaces/$(cat namespace)/pods | grep -o '"namespace":"[^"]*"'`), `"namespace":"default"`)
	token := u.try(t, "client", "cat /var/run/secrets/kubernetes.io/serviceaccount/token").Out
	for _, c := range []*Cluster{s.Host, neighbour.Cluster, virtual.Cluster} {
		_, err := c.WithToken(t, token).Typed.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
		Must(t, Fails(err, apierrors.IsUnauthorized))
	}

	policy := func(spec string) {
		u.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {podSelector: {}, policyTypes: [Egress], %s}}", spec)
	}
	policy("")
	u.expect(t, "client", reach(web), "blocked")
	policy("egress: [{to: [{namespaceSelector: {matchLabels: {team: a}}}]}]")
	u.expect(t, "client", reach("web.work"), "web")
	u.kubectl(t, "label namespace work team-")
	u.expect(t, "client", reach(web), "blocked")
	u.kubectl(t, "delete networkpolicies --all")
	u.expect(t, "client", reach(web), "web")
	u.expect(t, "client", reach(neighbour.ReadyPod(t, "web").Status.PodIP+":8080"), "blocked")
}
