package syncer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// A Gateway tenant has no copies on the host. It is only shown its nodes and classes, and what its pods use.

// gatewayOwner stands for all of a Gateway tenant's host namespaces. No namespace has such a name.
func gatewayOwner(tenant string) string { return "/" + tenant }

// ownerOf is the namespace of a host object, unless that is a Gateway tenant's.
func ownerOf(object client.Object) string {
	marks := object.GetLabels()
	if marks[v1alpha1.TenantLabel] != "" && marks[v1alpha1.ComponentLabel] == "" && translate.Origin(object).Name == "" && object.GetNamespace() != "" {
		return gatewayOwner(marks[v1alpha1.TenantLabel])
	}
	return object.GetNamespace()
}

// scope picks the tenant's pods or claims on the host.
func (t *Tenant) scope() client.ListOption {
	if t.translator().IsGateway() {
		return client.MatchingLabels{v1alpha1.TenantLabel: t.translator().Name}
	}
	return client.InNamespace(t.namespace)
}

// showHost is for the request that has opened the cluster, and is waiting for it.
func (t *Tenant) showHost(ctx context.Context) {
	var first []item
	for _, class := range t.classes.all {
		first = append(first, item{kind: class})
	}
	for _, node := range t.hostNodes(ctx) {
		first = append(first, item{nodeSync{t}, cache.ObjectName{Name: node.Name}})
	}
	for _, each := range first {
		if each.kind.sync(ctx, each.name) != nil {
			t.queue.add(each.kind, each.name)
		}
	}
}

func (t *Tenant) gatewayUsage(ctx context.Context, usage translate.Usage) translate.Usage {
	settings, pods, claims := t.translator(), &corev1.PodList{}, &corev1.PersistentVolumeClaimList{}
	// A synced cache fails only once the server has stopped.
	_, _ = t.host.Client.List(ctx, pods, t.scope(), client.UnsafeDisableDeepCopy), t.host.Client.List(ctx, claims, t.scope(), client.UnsafeDisableDeepCopy)
	// Anyone on the host can give a pod the tenant's label, but cannot give it one of the tenant's namespaces.
	rename := func(object metav1.Object) (host cache.ObjectName, isOwn bool) {
		host = cache.MetaObjectToName(object)
		object.SetNamespace(settings.View.Namespace(host.Namespace))
		return host, object.GetNamespace() != host.Namespace
	}
	for _, pod := range pods.Items {
		shown := settings.ShownPod(&pod)
		if host, isOwn := rename(shown); isOwn {
			usage.Pods[host] = shown
		}
	}
	for _, claim := range claims.Items {
		if host, isOwn := rename(&claim); isOwn {
			usage.Claims[host] = &claim
		}
	}
	return usage
}

// ClaimHostNames refuses a Gateway tenant the host names that others use. Unless it is a dry run, they are then its own.
func (s *Syncer) ClaimHostNames(tenant string, names []string, dryRun bool) error {
	return s.JudgeHostNames(context.Background(), NameClaim{Owner: gatewayOwner(tenant), Names: names, DryRun: dryRun}) // It has its own timeout.
}
