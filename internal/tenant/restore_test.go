package tenant

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/translate"
)

// restoreHostStub answers the reads of a restore or a backup from its fields.
type restoreHostStub struct {
	client.Client
	tenant     v1alpha1.Tenant
	tombstones map[string]string
	snapshots  []snapshotv1.VolumeSnapshot
}

func (h *restoreHostStub) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	switch object := object.(type) {
	case *v1alpha1.Tenant:
		h.tenant.DeepCopyInto(object)
	case *corev1.ConfigMap:
		object.Data = h.tombstones
	}
	return nil
}

func (h *restoreHostStub) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	switch list := list.(type) {
	case *v1alpha1.TenantList:
		list.Items = []v1alpha1.Tenant{*h.tenant.DeepCopy()}
	case *snapshotv1.VolumeSnapshotList:
		list.Items = append(list.Items, h.snapshots...)
	}
	return nil
}

func TestRestoreSafeguards(t *testing.T) {
	ctx := t.Context()
	data, err := store.Open(ctx, t.TempDir(), make([]byte, store.KeySize))
	if err != nil {
		t.Fatal(err)
	}
	defer data.Close()
	host := &restoreHostStub{tenant: v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: "team", UID: "uid"}}}
	r := &Reconciler{Config: Config{Live: host, Store: data, Clock: clock.RealClock{}}}
	requireError := func(t *testing.T, err error, expected string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Fatalf("got error %v, expected %q", err, expected)
		}
	}

	t.Run("a tombstone of the UID alone keeps a tenant deleted", func(t *testing.T) {
		host.tombstones = map[string]string{hashTombstoneKey([]byte("uid")): "deleted"}
		_, err := r.planCreation(ctx, &host.tenant, &record{Identity: pki.Identity{FrontProxyCA: pki.Pair{Key: []byte("key")}}}, false)
		requireError(t, err, "--tenant team")
	})

	t.Run("a pinned image protects newer VolumeSnapshots", func(t *testing.T) {
		job := &restoreJob{Reconciler: r, existing: host.tenant.DeepCopy()}
		job.existing.Spec.Mode, job.existing.Spec.Dedicated.Image, job.existing.Spec.Classes.Snapshot = v1alpha1.ModeDedicated, "older", []string{"quick"}
		host.snapshots = []snapshotv1.VolumeSnapshot{{ObjectMeta: (&translate.Tenant{}).Meta(&metav1.ObjectMeta{Namespace: "default", Name: "nightly", UID: "new"})}}
		checkWithUID := func(uid string) error {
			return job.checkNewerSnapshots(ctx, func(add func(string, []byte) error) error {
				return add("custom/volumesnapshots.snapshot.storage.k8s.io/default/nightly", []byte(`{"metadata": {"uid": "`+uid+`"}}`))
			})
		}
		requireError(t, checkWithUID("old"), "default/nightly")
		if err := checkWithUID("new"); err != nil {
			t.Fatal(err)
		}
	})

	t.Run("a failed checkpoint leaves no chunks", func(t *testing.T) {
		checkpoints, value := r.openCheckpoints("uid"), make([]byte, 4*checkpointChunkSize)
		_, _ = rand.Read(value) // It never fails.
		_, err := checkpoints.save(ctx, "id", r.Clock.Now(), func(add func(string, []byte) error) error {
			return errors.Join(add("key", value), io.ErrUnexpectedEOF)
		})
		requireError(t, err, io.ErrUnexpectedEOF.Error())
		if keys, _, err := checkpoints.space.Keys(ctx, ""); err != nil || len(keys) > 0 {
			t.Fatalf("%d keys remain: %v", len(keys), err)
		}
	})

	t.Run("a restore that begins during a backup fails it", func(t *testing.T) {
		requireError(t, r.Backup(ctx, func(archive.Item) error {
			metav1.SetMetaDataAnnotation(&host.tenant.ObjectMeta, v1alpha1.RestoringAnnotation, restoringInPlace)
			return nil
		}, func(string, error) {}), "began during the backup")
	})
}
