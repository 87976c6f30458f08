package controlplane

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/quota"
)

func (c *Cluster) chargeQuota(ctx context.Context, a admission.Attributes) error {
	if builtinKind(a.GetResource().GroupResource()) == quotaKind && a.GetName() == v1alpha1.QuotaName {
		return errors.New("it shows the quota that the host's admin has set for this cluster; make one of another name for stricter limits")
	}
	held, ok := ctx.Value(holdsKey{}).(*holds)
	if !ok {
		return errors.New("a write came outside a request")
	}
	held.quota.end()
	// The default quota demands no figures, and gives none: pods are as on any other cluster.
	release, err := c.quota.Reserve(a, corev1.ResourceList(c.spec.Load().Quota))
	held.quota.keep(func() {
		if release != nil && !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			release()
		}
	})
	return err
}

// countsTowardQuota leaves out what Sublet has made.
func countsTowardQuota(object any) bool {
	switch object := object.(type) {
	case *corev1.Service:
		return !IsSystemService(cache.MetaObjectToName(object))
	case *corev1.ResourceQuota:
		return object.Name != v1alpha1.QuotaName
	}
	return true
}

func (c *Cluster) fillInResources(pod *core.Pod) {
	if own := pod.Spec.Resources; own != nil && len(own.Requests)+len(own.Limits) > 0 {
		return
	}
	spec := c.spec.Load()
	for _, containers := range [][]core.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			quota.FillIn(&containers[i].Resources.Requests, &containers[i].Resources.Limits, spec)
		}
	}
}

// Usage is the tenant's quota, and how much of it is taken.
func (c *Cluster) Usage() v1alpha1.QuotaUsage { return c.quota.Usage() }

// RefreshUsage is for a change of the tenant's retained volumes.
func (c *Cluster) RefreshUsage() { c.refreshQuotaViews() }

// listRetainedVolumes implements quota.VolumeSource.
func (c *Cluster) listRetainedVolumes(pending runtime.Object) ([]RetainedVolume, error) {
	var claim *corev1.PersistentVolumeClaim
	if internal, ok := pending.(*core.PersistentVolumeClaim); ok {
		claim = &corev1.PersistentVolumeClaim{}
		if err := legacyscheme.Scheme.Convert(internal, claim, nil); err != nil {
			return nil, err
		}
	}
	return c.host.ListRetainedVolumes(c.ctx, claim)
}
