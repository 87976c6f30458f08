package syncer

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Warden does for one tenant the few things that reach beyond its host namespace.
// A Dedicated tenant's pod has no right to them, and asks the shared server.
type Warden interface {
	// ClaimHostNames refuses host names that others use.
	ClaimHostNames(context.Context, NameClaim) error
	// EditVolume marks a host volume as the tenant's, and changes it.
	EditVolume(context.Context, VolumeEdit) error
	// ReadKubelet returns stats or metrics that have at least the tenant's part, in the host's names.
	ReadKubelet(context.Context, KubeletPage) ([]byte, error)
}

// NameClaim asks for the host names of an Ingress, a Gateway, a route or a custom resource. Its JSON passes between releases.
type NameClaim struct {
	// Owner is filled in by the warden.
	Owner string   `json:"Owner"`
	Names []string `json:"Names"`
	// Routes is set for a Gateway or a route. Only a server of an earlier release reads it, and Custom.
	Routes bool `json:"Routes"`
	DryRun bool `json:"DryRun"`
	// Custom is the kind of the custom resource that asks, if one does.
	Custom schema.GroupVersionKind `json:"Custom"`
}

// KubeletPage is a path on a host node's kubelet. Its JSON passes between releases.
type KubeletPage struct {
	Node string `json:"Node"`
	Path string `json:"Path"`
}

// warden acts with this process's rights, and trusts nothing that it is asked.
type warden struct {
	*Syncer
	namespace string
	uid       types.UID
}

func (t *Tenant) warden() Warden {
	if t.host.Warden != nil {
		return t.host.Warden
	}
	return warden{t.Syncer, t.namespace, t.uid}
}

func (w warden) ClaimHostNames(ctx context.Context, claim NameClaim) error {
	if claim.Owner = w.namespace; w.host.AskLeader != nil {
		return w.host.AskLeader(ctx, claim)
	}
	return w.JudgeHostNames(ctx, claim)
}

// JudgeHostNames decides a claim. Among replicas, only the leader may.
func (s *Syncer) JudgeHostNames(ctx context.Context, claim NameClaim) error {
	if s.hostNames.owns(claim.Owner, claim.Names) {
		return nil
	}
	if err := s.syncHostnames(ctx); err != nil {
		return fmt.Errorf("finding the hostnames in use on the host: %v", err) //nolint:errorlint // The host's 403 must not pass for a refusal, which withdraws the object.
	}
	return refusal(s.hostNames.check(claim.Owner, claim.Names, !claim.DryRun))
}

func (w warden) ReadKubelet(ctx context.Context, page KubeletPage) ([]byte, error) {
	return w.clientset.CoreV1().RESTClient().Get().Resource("nodes").Name(page.Node).SubResource("proxy").Suffix(page.Path).SetHeader("Accept", "*/*").DoRaw(ctx)
}

// readOwnPart is ReadKubelet for a process that must not see other tenants' parts.
func (w warden) readOwnPart(ctx context.Context, page KubeletPage) ([]byte, error) {
	pods, claims := &corev1.PodList{}, &corev1.PersistentVolumeClaimList{}
	if err := errors.Join(w.host.Client.List(ctx, pods, client.InNamespace(w.namespace)), w.host.Client.List(ctx, claims, client.InNamespace(w.namespace))); err != nil {
		return nil, err
	}
	usage := newUsage()
	for _, pod := range pods.Items {
		usage.Pods[cache.MetaObjectToName(&pod)] = &pod
	}
	for _, claim := range claims.Items {
		usage.Claims[cache.MetaObjectToName(&claim)] = &claim
	}
	filter, _, err := kubeletFilter(usage, page)
	if err != nil {
		return nil, err
	}
	raw, err := w.ReadKubelet(ctx, page)
	if err != nil {
		return nil, err
	}
	return filter(raw)
}
