package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

type (
	snapshot      = snapshotv1.VolumeSnapshot
	snapshotClass = snapshotv1.VolumeSnapshotClass
)

const defaultSnapshotClassKey = "snapshot.storage.kubernetes.io/is-default-class"

func (t *Tenant) addSnapshots(api *hostAPI) {
	listClasses := func() client.ObjectList { return &snapshotv1.VolumeSnapshotClassList{} }
	classes := addClass(t, &class[*snapshotClass]{
		informer: api.add("volumesnapshotclasses."+snapshotv1.GroupName, &snapshotClass{}, listClasses, nil),
		list:     listClasses,
		writer: func() classWriter[*snapshotClass] {
			return customWriter[*snapshotClass]{client: api.client, empty: func() *snapshotClass { return &snapshotClass{} }}
		},
		listed: func(c *v1alpha1.Classes) []string { return c.Snapshot }, defaultKey: defaultSnapshotClassKey,
		show: func(host *snapshotClass, meta metav1.ObjectMeta) *snapshotClass {
			return &snapshotClass{ObjectMeta: meta, Driver: translate.Provisioner, DeletionPolicy: host.DeletionPolicy}
		},
	})
	informer := api.add("volumesnapshots."+snapshotv1.GroupName, &snapshot{}, func() client.ObjectList { return &snapshotv1.VolumeSnapshotList{} }, nil)
	snapshots := addCopies(t, informer, copies[*snapshot]{
		copyOf: func(ctx context.Context, own, have *snapshot) (*snapshot, error) {
			if have != nil && translate.OriginUID(have) == own.UID {
				return have, nil // It holds data, whatever the admin has taken back since.
			}
			class := ptr.Deref(own.Spec.VolumeSnapshotClassName, classes.defaultName())
			if !classes.allows(ctx, class) {
				return nil, refusal(fmt.Errorf("the host's admin has not given this cluster the VolumeSnapshotClass %q", class))
			}
			if own.Status != nil && own.Status.CreationTime != nil {
				return nil, refusal(errors.New("the snapshot has been deleted on the host; taking it again would give other data"))
			}
			host, err := t.translator().Snapshot(own, class)
			return host, refusal(err)
		},
		update: func(_, _ *snapshot) {},
		pull: func(ctx context.Context, own, host *snapshot) error {
			return pullStatus(ctx, api, own, func(s *snapshot) **snapshotv1.VolumeSnapshotStatus { return &s.Status }, host.Status)
		},
	})
	snapshots.protectData(recovery[*snapshot]{kind: getSnapshotKind(), informer: informer, recreate: func(ctx context.Context, name cache.ObjectName, host *snapshot) error {
		source := &corev1.PersistentVolumeClaim{}
		err := t.host.Client.Get(ctx, client.ObjectKey{Namespace: t.namespace, Name: ptr.Deref(host.Spec.Source.PersistentVolumeClaimName, "")}, source)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		return api.client.Create(ctx, &snapshot{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Spec: snapshotv1.VolumeSnapshotSpec{
			Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: new(cmp.Or(translate.Origin(source).Name, "deleted"))},
			VolumeSnapshotClassName: host.Spec.VolumeSnapshotClassName,
		}})
	}})
}
