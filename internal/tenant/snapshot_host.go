package tenant

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	quotautil "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/translate"
)

// allocations is how many Services the host is asked for at once.
const allocations = 16

// prepareNamespace has the host hold what the restore makes there to the tenant's quota and Pod Security level, and the admin's hooks see it.
func (u *unpacking) prepareNamespace(ctx context.Context) error {
	s := u.scope()
	u.copier = u.snapshots.copier(u.tenant)
	if err := s.runPhases(ctx, []phase{s.ensureNamespace, s.ensureBackstop, (&finding{scope: s}).findHooks}); err != nil || len(u.services)+len(u.filled) == 0 {
		return err
	}
	settings := s.names()
	settings.Sharing = s.sharing
	u.copies = u.Syncer.ClientFor(settings)
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		backstop := &corev1.ResourceQuota{ObjectMeta: s.named(v1alpha1.QuotaName)}
		err := u.Live.Get(ctx, client.ObjectKeyFromObject(backstop), backstop)
		return quotautil.Equals(backstop.Spec.Hard, backstop.Status.Hard), err
	})
	if err != nil {
		return fmt.Errorf("waiting for the host to take up the tenant's quota: %w", err)
	}
	return nil
}

// clearHost removes what the syncer would take for the snapshot's own, or would find in its way. A claim of the
// very tenant that the snapshot is of keeps its volume, unless the snapshot has data for it. Other volumes are retained.
func (u *unpacking) clearHost(ctx context.Context) error {
	if u.existing == nil {
		return nil
	}
	for _, kind := range []struct {
		list  client.ObjectList
		label string
		keep  func(client.Object) bool
	}{
		{&corev1.PodList{}, translate.HelperLabel, nil},
		{&corev1.PodList{}, translate.NameKey, nil},
		{&corev1.ServiceList{}, translate.NameKey, func(host client.Object) bool {
			service := u.services[translate.Origin(host)]
			return service != nil && service.UID == translate.OriginUID(host)
		}},
		{&corev1.PersistentVolumeClaimList{}, translate.NameKey, func(host client.Object) bool {
			name := archive.Claim(translate.Origin(host))
			isSameClaim := u.claims[name] != nil && u.claims[name].UID == translate.OriginUID(host) && host.GetDeletionTimestamp() == nil
			if isSameClaim && u.filled[name] == nil && host.GetAnnotations()[fillingKey] == "" {
				u.kept.Insert(name)
			}
			return u.kept.Has(name)
		}},
	} {
		if err := u.deleteHostObjects(ctx, kind.list, kind.label, kind.keep); err != nil {
			return err
		}
	}
	return nil
}

// allocateServices makes the host's copies, since a Service cannot change its address once it is stored.
func (u *unpacking) allocateServices(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(allocations)
	for _, service := range u.services {
		group.Go(func() error {
			if err := u.allocate(ctx, service); err != nil {
				return fmt.Errorf("making the Service %s on the host: %w", cache.MetaObjectToName(service), err)
			}
			return nil
		})
	}
	return group.Wait()
}

// allocate keeps the Service's address and node ports, as far as the host has them free.
func (u *unpacking) allocate(ctx context.Context, service *corev1.Service) (err error) {
	spec := &service.Spec
	for _, giveUp := range []func(){
		func() {},
		func() { spec.ClusterIP, spec.ClusterIPs, spec.IPFamilies = "", nil, nil },
		func() {
			spec.HealthCheckNodePort = 0
			for i := range spec.Ports {
				spec.Ports[i].NodePort = 0
			}
		},
	} {
		giveUp()
		want := u.copier.Tenant.Service(service)
		host := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: want.Namespace, Name: want.Name}}
		err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			_, err := controllerutil.CreateOrUpdate(ctx, u.copies, host, func() error {
				translate.MergeMeta(host, want)
				want.Spec.DeepCopyInto(&host.Spec)
				return nil
			})
			return err
		})
		if err == nil {
			translate.TakeAllocation(service, host)
			spec.IPFamilies = host.Spec.IPFamilies
		}
		if !apierrors.IsInvalid(err) {
			break
		}
	}
	return err
}
