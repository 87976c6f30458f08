package harness

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// ProvideAddresses stands in for a cloud: it gives each balancer of a pool an address, until the test ends.
func (c *Cluster) ProvideAddresses(t testing.TB, pool string) {
	t.Helper()
	services := c.Typed.CoreV1().Services(v1alpha1.SystemNamespace)
	watcher, err := services.Watch(t.Context(), metav1.ListOptions{LabelSelector: v1alpha1.PoolKey + "=" + pool})
	Must(t, err)
	go func() {
		for event := range watcher.ResultChan() {
			// If this conflicts, another event is on the way.
			if service, ok := event.Object.(*corev1.Service); ok && len(service.Status.LoadBalancer.Ingress) == 0 {
				service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: service.Name + ".example.com"}}
				_, _ = services.UpdateStatus(t.Context(), service, metav1.UpdateOptions{})
			}
		}
	}()
}

// PutPool applies a LoadBalancerPool with a spec in YAML.
func (c *Cluster) PutPool(t testing.TB, name, spec string) {
	t.Helper()
	c.Put(t, "{apiVersion: sublet.dev/v1alpha1, kind: LoadBalancerPool, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// ClaimYAML is a SharedLoadBalancer for the pods labelled app=NAME.
func ClaimYAML(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: sublet.dev/v1alpha1, kind: SharedLoadBalancer, metadata: {namespace: %s, name: %s, labels: {app: %[2]s}}, spec: {selector: {app: %[2]s}, %s}}",
		Key(name).Namespace, Key(name).Name, spec)
}

// AwaitClaim returns a SharedLoadBalancer's status once its present spec has led to a Ready condition with these words.
func (c *Cluster) AwaitClaim(t testing.TB, name string, words ...string) v1alpha1.SharedLoadBalancerStatus {
	t.Helper()
	return Await(t, c, name, func(claim *v1alpha1.SharedLoadBalancer) error {
		ready := meta.FindStatusCondition(claim.Status.Conditions, v1alpha1.ConditionReady)
		if ready == nil || ready.ObservedGeneration != claim.Generation {
			return fmt.Errorf("%s has the condition %+v", name, ready)
		}
		return Contains(ready.String(), words...)
	}).Status
}
