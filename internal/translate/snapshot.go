package translate

import (
	"errors"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
)

// Snapshot is the host copy of a VolumeSnapshot, to be taken with a class that the caller has checked.
func (t *Tenant) Snapshot(snapshot *snapshotv1.VolumeSnapshot, class string) (*snapshotv1.VolumeSnapshot, error) {
	claim := snapshot.Spec.Source.PersistentVolumeClaimName
	if claim == nil || snapshot.Spec.Source.VolumeSnapshotContentName != nil {
		return nil, errors.New("the source must be a claim: a VolumeSnapshotContent would name the host's own data")
	}
	return &snapshotv1.VolumeSnapshot{ObjectMeta: t.Meta(snapshot), Spec: snapshotv1.VolumeSnapshotSpec{
		Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: new(Name(snapshot.Namespace, *claim))},
		VolumeSnapshotClassName: &class,
	}}, nil
}
