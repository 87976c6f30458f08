package syncer

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// asleepUID makes a host pod the copy of no pod. A tenant that wakes while it is
// still stopping then waits for it, and does not take its end for an eviction.
const asleepUID = "asleep"

// Suspend takes the unfinished pods of a stopped tenant off the host, each once rewind
// has been told of it. It can be run again after an interruption.
func (s *Syncer) Suspend(ctx context.Context, namespace string, rewind func(context.Context, cache.ObjectName, types.UID) (bool, error)) error {
	// The pods' addresses can go to another tenant's as soon as the pods are gone.
	if err := s.deleteEndpointSlices(ctx, s.host.Live, namespace); err != nil {
		return err
	}
	pods := &corev1.PodList{}
	if err := s.host.Live.List(ctx, pods, client.InNamespace(namespace), client.HasLabels{translate.NameKey}); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(workers)
	for _, pod := range pods.Items {
		if podutil.IsPodTerminal(&pod) || pod.DeletionTimestamp != nil {
			continue
		}
		group.Go(func() error {
			again, err := rewind(ctx, translate.Origin(&pod), translate.OriginUID(&pod))
			if again {
				// If the pod has finished since, this conflicts, and the next try leaves it.
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, translate.UIDKey, asleepUID)
				err = s.host.Live.Update(ctx, &pod)
			}
			if err != nil {
				return client.IgnoreNotFound(err)
			}
			return deleteCopy(ctx, s.host.Live, &pod)
		})
	}
	return group.Wait()
}

// deleteEndpointSlices deletes the host objects of the slices that a tenant has written. Its syncer recreates them on wake.
func (s *Syncer) deleteEndpointSlices(ctx context.Context, from client.Reader, namespace string) error {
	return forEachHostObject(ctx, from, namespace, &discoveryv1.EndpointSliceList{}, func(host client.Object) error { return deleteCopy(ctx, s.host.Live, host) })
}
