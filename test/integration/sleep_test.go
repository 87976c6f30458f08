package integration

import (
	"errors"
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func putToSleep(t *testing.T, w *world, tenant *Tenant) {
	t.Helper()
	Edit(t, w.Cluster, tenant.Name, "", func(tenant *v1alpha1.Tenant) {
		metav1.SetMetaDataAnnotation(&tenant.ObjectMeta, v1alpha1.AsleepAnnotation, "")
	})
	w.AwaitReason(t, tenant.Name, v1alpha1.ReasonAsleep)
}

func TestSleepAndWake(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	tenant, stranger := w.NewTenant(t, "sleep: {ignoredUsers: ['system:serviceaccount:default:gitops']}"), w.NewTenant(t, "")
	tenant.Put(t, "%s\n---%s\n---%s\n---%s\n---\n%s", widgetCRD, workloadYAML("Deployment", "web", "replicas: 2"), jobYAML, podYAML("pinned", "nodeName: simulated-2"), `
{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: gitops}}`)
	bare := runPod(t, tenant, "bare")
	Await(t, tenant.Cluster, "once", func(j *batchv1.Job) error { return Same(j.Status.Succeeded, 1) })
	onHostWith := func(phase string) map[string]types.UID {
		pods, uids := &corev1.PodList{}, map[string]types.UID{}
		Must(t, w.List(t.Context(), pods, client.InNamespace(tenant.HostNamespace), client.MatchingFields{"status.phase": phase}))
		for _, pod := range pods.Items {
			uids[pod.Name] = pod.UID
		}
		return uids
	}
	awaitRunning := func(count int) { Eventually(t, func() error { return Same(len(onHostWith("Running")), count) }) }
	awaitRunning(4)
	finished, pods := onHostWith("Succeeded"), tenant.Names(t, &corev1.PodList{})
	gitops, user := tenant.WithToken(t, token(t, tenant, "gitops")), tenant.WithToken(t, token(t, tenant, "default"))
	strangersToken := token(t, stranger, "default")

	putToSleep(t, w, tenant)
	awaitRunning(0)
	Must(t, errors.Join(w.stop(), w.serve("data")))
	_, err := whoAmI(t, tenant.WithToken(t, strangersToken))
	Must(t, Fails(err, apierrors.IsUnauthorized))
	_, err = whoAmI(t, gitops)
	Refused(t, err, "is asleep")
	_, err = whoAmI(t, tenant.As(t, func(config *rest.Config) {
		config.Host, config.ServerName = "https://"+ownPort(t, w, tenant, v1alpha1.APIService), "kubernetes.default.svc"
	}))
	Refused(t, err, "is asleep")

	mustGet(t, tenant.Cluster, widgetPath)
	awaitRunning(4)
	w.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)

	// Woken again while its pods are still stopping, and on other nodes than they had.
	Edit(t, w.Cluster, onHost(tenant, "bare"), "", func(host *corev1.Pod) { host.Finalizers = []string{"example.com/slow"} })
	node := tenant.ReadyPod(t, "bare").Spec.NodeName
	putToSleep(t, w, tenant)
	_, err = whoAmI(t, user)
	Must(t, err)
	awaitRunning(3)
	Edit(t, w.Cluster, node, "", func(node *corev1.Node) { node.Spec.Unschedulable = true })
	Edit(t, w.Cluster, onHost(tenant, "bare"), "", func(host *corev1.Pod) { host.Finalizers = nil })
	back := tenant.ReadyPod(t, "bare")
	Must(t, errors.Join(Same(back.UID, bare.UID), Holds(back.Spec.NodeName != node, "it is on %s again", node), Same(tenant.ReadyPod(t, "pinned").Spec.NodeName, "simulated-2")))
	Must(t, errors.Join(Same(tenant.Names(t, &corev1.PodList{}), pods), Same(onHostWith("Succeeded"), finished)))
}

func TestIdleTenantsFallAsleep(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "sleep: {ignoredUsers: ['system:serviceaccount:default:default']}")
	ignored := tenant.WithToken(t, token(t, tenant, "default"))
	watcher, err := tenant.Typed.CoreV1().Secrets("default").Watch(t.Context(), metav1.ListOptions{})
	Must(t, err)
	shared.Put(t, tenantYAML, tenant.Name, "sleep: {after: 3s, ignoredUsers: ['system:serviceaccount:default:default']}")

	// A user's open watch keeps it awake while another tenant, made later, falls asleep.
	later := newTenant(t)
	shared.Put(t, tenantYAML, later.Name, "sleep: {after: 4s}")
	shared.AwaitReason(t, later.Name, v1alpha1.ReasonAsleep)
	Must(t, createSecret(t, tenant.Cluster))
	Must(t, Same((<-watcher.ResultChan()).Type, apiwatch.Added))
	watcher.Stop()
	Eventually(t, func() error {
		_, err := whoAmI(t, ignored)
		return Contains(fmt.Sprint(err), "is asleep")
	})
	Must(t, Holds(shared.AwaitReason(t, tenant.Name, v1alpha1.ReasonAsleep).Status.LastUsed != nil, "it was never used"))
	Must(t, createSecret(t, tenant.Cluster))
}

func TestTTLDeletesATenant(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "ttl: 24h")
	for _, ttl := range []string{"7d", "0s", "soon", "9999999999h"} {
		Refused(t, shared.TryApply(t.Context(), fmt.Sprintf(tenantYAML, tenant.Name, "ttl: "+ttl)), "spec.ttl")
	}
	shared.Put(t, tenantYAML, tenant.Name, "ttl: 3s")
	AwaitGone[v1alpha1.Tenant](t, shared.Cluster, tenant.Name)
	AwaitGone[corev1.Namespace](t, shared.Cluster, tenant.HostNamespace)
}
