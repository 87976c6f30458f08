//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"gopkg.in/go-jose/go-jose.v2/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	. "github.com/sublet-dev/sublet/test/harness"
)

func downwardAPI(t *testing.T, _ *Server, u *user) {
	u.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: me, labels: {color: red}, annotations: {note: $(NAME) stays text}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: main
    image: %s
    env:
    - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: ID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
    - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
    - {name: COLOR, valueFrom: {fieldRef: {fieldPath: "metadata.labels['color']"}}}
    - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['note']"}}}
    volumeMounts: [{name: info, mountPath: /info}]
  volumes:
  - name: info
    downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}, {path: annotations, fieldRef: {fieldPath: metadata.annotations}}]}`, agnhost)
	pod := u.ReadyPod(t, "me")
	u.expect(t, "me", `echo "$NAME $NAMESPACE $ID $ACCOUNT $COLOR $NOTE"`, "me default "+string(pod.UID)+" default red $(NAME) stays text")
	u.expect(t, "me", "cat /info/annotations", `note="$(NAME) stays text"`)
	u.kubectl(t, "label pod me color=blue --overwrite")
	u.expect(t, "me", "grep -v topology /info/labels", `color="blue"`)
}

func environment(t *testing.T, _ *Server, u *user) {
	u.kubectl(t, "create service clusterip redis --tcp=6379")
	u.kubectl(t, "create configmap settings --from-literal=REDIS_PORT=6379")
	u.kubectl(t, "create secret generic password --from-literal=value=hunter2")
	u.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: main
    image: %s
    envFrom: [{configMapRef: {name: settings}}]
    volumeMounts: [{name: password, mountPath: /password}]
  volumes: [{name: password, secret: {secretName: password}}]`, agnhost)
	u.ReadyPod(t, "app")
	address := Await[corev1.Service](t, u.Cluster, "redis", nil).Spec.ClusterIP
	u.expect(t, "app", `echo $(hostname) $REDIS_SERVICE_HOST $REDIS_PORT $(cat /password/value)`, "app "+address+" 6379 hunter2")
	u.expect(t, "app", "env | grep -ci sublet", "0")
}

func statefulSet(t *testing.T, _ *Server, u *user) {
	u.Put(t, `
{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.cpu: 20m}}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 2
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: %s, args: [netexec], resources: {requests: {cpu: 10m}}}]}`, agnhost)
	Must(t, Same(u.ReadyPod(t, "db-1").Status.InitContainerStatuses, nil))
	const name = "db-0.db.default.svc.team.example"
	u.expect(t, "db-0", "echo $(hostname) $(hostname -f) $(hostname -i)", "db-0 "+name+" "+u.ReadyPod(t, "db-0").Status.PodIP)
	u.expect(t, "db-1", "curl -sm2 "+name+":8080/hostname", "db-0")
}

func antiAffinity(t *testing.T, s *Server, u *user) {
	need(t, len(hostHas(t, s, "nodes")) > 1, "second node")
	u.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: other, labels: {team: a}}}")
	u.run(t, "other/first", "")
	taken := u.ReadyPod(t, "other/first").Spec.NodeName
	for i, scope := range []string{
		"namespaces: [other]", "namespaceSelector: {matchLabels: {team: a}}", "namespaceSelector: {}", "namespaces: [default], namespaceSelector: {matchLabels: {team: a}}",
	} {
		// It would rather be on the node that it must avoid.
		name := fmt.Sprint("second-", i)
		u.run(t, name, fmt.Sprintf(`affinity: {
  nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [%s]}]}}]},
  podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: first}}, %s}]}}`, taken, scope))
		Must(t, Holds(u.ReadyPod(t, name).Spec.NodeName != taken, "%s is on %s", scope, taken))
	}
}

func podLifecycle(t *testing.T, _ *Server, u *user) {
	u.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  terminationGracePeriodSeconds: 1
  schedulingGates: [{name: example.com/wait}]
  readinessGates: [{conditionType: example.com/ok}]
  containers: [{name: main, image: %s, resources: {requests: {cpu: 10m}}}]
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}`, agnhost)
	u.kubectl(t, "patch pod web --type=merge -p", `{"spec": {"schedulingGates": null}}`)
	u.kubectl(t, "wait pod/web --for=condition=ContainersReady --timeout=2m")
	u.kubectl(t, "patch pod web --subresource=status -p", `{"status": {"conditions": [{"type": "example.com/ok", "status": "True"}]}}`)
	u.ReadyPod(t, "web")

	u.kubectl(t, "patch pod web --subresource=resize -p", `{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "20m"}}}]}}`)
	u.kubectl(t, "wait pod/web --timeout=2m --for=jsonpath={.status.containerStatuses[0].resources.requests.cpu}=20m")
	u.kubectl(t, "debug web -c debug --profile=baseline --image="+agnhost+" -- echo debugging")
	Eventually(t, func() error {
		return Contains(u.shell.Try(t, "kubectl", "logs", "web", "-c", "debug").Out, "debugging")
	})

	evict := func() error {
		return u.Typed.PolicyV1().Evictions("default").Evict(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}})
	}
	u.kubectl(t, "wait pdb/web --for=jsonpath={.status.currentHealthy}=1")
	Refused(t, evict(), "disruption budget")
	u.kubectl(t, "delete pdb web")
	Must(t, evict())
	AwaitGone[corev1.Pod](t, u.Cluster, "web")
}

func projectedToken(t *testing.T, s *Server, u *user) {
	u.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: %s, volumeMounts: [{name: vault, mountPath: /vault}]}]
  volumes: [{name: vault, projected: {sources: [{serviceAccountToken: {path: token, audience: vault, expirationSeconds: 600}}]}}]`, agnhost)
	pod := u.ReadyPod(t, "app")
	first := u.try(t, "app", "cat /vault/token").Out
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(first)
	Must(t, err)
	Must(t, parsed.UnsafeClaimsWithoutVerification(&claims))
	Must(t, errors.Join(Same(claims.Audience, jwt.Audience{"vault"}), Same(*claims.Expiry-*claims.IssuedAt, 600)))
	onHost := s.Shell.Run(t, "kubectl", "get", "pods,configmaps,events", "-n", u.HostNamespace, "-o", "yaml")
	Must(t, Holds(!strings.Contains(onHost, first), "the token is on the host outside a Secret"))

	// Bring its renewal forward, and have the kubelet look.
	s.Shell.Run(t, "kubectl", "annotate", "secrets", "-n", u.HostNamespace, "-l", "sublet.dev/name=app", "--overwrite", "sublet.dev/renew-at=2000-01-01T00:00:00Z")
	var renewed string
	Eventually(t, func() error {
		u.kubectl(t, "label pod app --overwrite nudge="+rand.String(5))
		renewed = u.try(t, "app", "cat /vault/token").Out
		return Holds(renewed != first && renewed != "", "not renewed")
	})
	valid := func() bool {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: renewed, Audiences: []string{"vault"}}}
		Must(t, u.Create(t.Context(), review))
		return review.Status.Authenticated
	}
	Must(t, errors.Join(Same(valid(), true), Same(u.ReadyPod(t, "app").Status.ContainerStatuses[0].ContainerID, pod.Status.ContainerStatuses[0].ContainerID)))
	u.kubectl(t, "delete pod app")
	Must(t, Same(valid(), false))
}
