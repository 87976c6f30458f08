package sharedlb

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// fleet is the balancers as they are on the host. Decisions are made from here, one at
// a time: a cache that lacked the last one would have a claim placed twice.
type fleet struct {
	live client.Client

	mu sync.Mutex
	// members is nil when the host must be read again.
	members map[string]member
}

type member struct {
	*balancer
	service *corev1.Service
}

// lock returns with the fleet loaded, unless it fails.
func (f *fleet) lock(ctx context.Context) error {
	if f.mu.Lock(); f.members != nil {
		return nil
	}
	services, members := &corev1.ServiceList{}, map[string]member{}
	err := f.live.List(ctx, services, client.InNamespace(v1alpha1.SystemNamespace), client.HasLabels{v1alpha1.PoolKey})
	for i := 0; err == nil && i < len(services.Items); i++ {
		m := member{service: &services.Items[i]}
		m.balancer, err = readBalancer(m.service)
		members[m.service.Name] = m
	}
	if err != nil {
		f.mu.Unlock()
		return err
	}
	f.members = members
	return nil
}

// saw takes in a change that someone else may have made, such as a balancer's address.
func (f *fleet) saw(service *corev1.Service, exists bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	known, ok := f.members[service.Name]
	if !ok || known.service.UID != service.UID {
		return
	}
	order, _ := resourceversion.CompareResourceVersion(service.ResourceVersion, known.service.ResourceVersion)
	switch {
	case !exists:
		delete(f.members, service.Name)
	case order > 0 && service.Annotations[recordKey] == known.service.Annotations[recordKey]:
		f.members[service.Name] = member{known.balancer, service}
	case order > 0:
		f.members = nil
	}
}

// balancers leaves out those that are being deleted, whose claims must find another.
func (f *fleet) balancers() (all []*balancer) {
	for _, m := range f.members {
		if m.service.DeletionTimestamp == nil {
			all = append(all, m.balancer)
		}
	}
	return all
}

func (f *fleet) holder(claim ref) (member, bool) {
	for _, m := range f.members {
		if m.service.DeletionTimestamp == nil && m.find(claim) != nil {
			return m, true
		}
	}
	return member{}, false
}

// write is an update and not a patch: it is guarded by the resourceVersion, and a patch merges TCP and UDP of one number.
func (f *fleet) write(ctx context.Context, b *balancer) error {
	have := f.members[b.name].service
	service, err := b.service(have)
	switch {
	case err != nil:
	case have == nil:
		err = f.live.Create(ctx, service)
	case !equality.Semantic.DeepEqual(have, service):
		err = f.live.Update(ctx, service)
	}
	if err != nil {
		if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
			f.members = nil // The write may have come about.
		}
		return err
	}
	f.members[b.name] = member{b, service}
	return nil
}
