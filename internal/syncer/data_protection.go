package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// deletionRecordTTL exceeds the lag of the tenant's informers, which may still show a deleted object and so cause its host object to be created.
const deletionRecordTTL = time.Minute

func getClaimKind() schema.GroupKind { return schema.GroupKind{Kind: "PersistentVolumeClaim"} }

func getSnapshotKind() schema.GroupKind {
	return schema.GroupKind{Group: snapshotv1.GroupName, Kind: "VolumeSnapshot"}
}

// HoldsData implements controlplane.Host.
func (t *Tenant) HoldsData(kind schema.GroupKind) bool {
	settings := t.translator()
	return !settings.IsGateway() && (kind == getClaimKind() || kind == getSnapshotKind() && len(settings.Spec.Classes.Snapshot) > 0 || t.syncedKind(kind) != nil)
}

// recovery describes a kind whose host objects hold data. Such an object is deleted only if the store has a
// record of the tenant's deletion. Any other that the store does not know is newer than the store, and is given back to the tenant.
type recovery[T object] struct {
	kind     schema.GroupKind
	informer cache.SharedIndexInformer
	// recreate creates the tenant's object for host. If it is nil, host is kept until the tenant creates one.
	recreate func(ctx context.Context, name cache.ObjectName, host T) error
	// removeOutdated, if set, deletes a tenant object of the same name that cannot describe host, and reports whether it did.
	removeOutdated func(ctx context.Context, object, host T) (bool, error)
}

// errRecovering has the object synced again once the caches show the last step.
func errRecovering() error { return quiet{errors.New("the host object is being recovered")} }

// protectData keeps m from deleting a host object only because the tenant has no object with its UID.
func (m *mirror[T]) protectData(r recovery[T]) {
	want := m.want
	m.want = func(ctx context.Context, name cache.ObjectName, have T) (none T, _ error) {
		if !r.informer.HasSynced() {
			return none, errNotSynced()
		}
		// A record is written before its deletion, so the records must be read after the object.
		object := lookup[T](r.informer, name)
		records, err := m.tenant.cluster.ListDeletionRecords(ctx, r.kind, name)
		if err != nil {
			return none, err
		}
		if err := m.pruneDeletionRecords(ctx, records, object); err != nil {
			return none, err
		}
		if !exists(have) || have.GetDeletionTimestamp() != nil || exists(object) && object.GetUID() == translate.OriginUID(have) {
			return want(ctx, name, have)
		}
		isRecorded := slices.ContainsFunc(records, func(record controlplane.DeletionRecord) bool { return record.UID == translate.OriginUID(have) })
		if isRecorded || m.tenant.isFromDiscardedStore(have) {
			return want(ctx, name, have)
		}
		return r.recoverObject(ctx, m.tenant, name, object, have)
	}
	m.tenant.queue.add(&deletionSweep{m.tenant, r.kind, m}, cache.ObjectName{})
}

// isFromDiscardedStore reports whether host belongs to an earlier store of a tenant whose admin has asked for an ephemeral one.
func (t *Tenant) isFromDiscardedStore(host client.Object) bool {
	system, err := t.core.Namespaces().Lister().Get(metav1.NamespaceSystem)
	return err == nil && t.translator().Spec.Dedicated.Storage.Ephemeral && host.GetCreationTimestamp().Time.Before(system.CreationTimestamp.Time)
}

func (r recovery[T]) recoverObject(ctx context.Context, t *Tenant, name cache.ObjectName, object, host T) (none T, err error) {
	switch {
	case exists(object):
		err = r.adoptHostObject(ctx, t, object, host)
	case r.recreate == nil:
		missing := host.DeepCopyObject().(T)
		missing.SetNamespace(name.Namespace)
		missing.SetName(name.Name)
		t.warn(ctx, missing, "KeptOnHost", fmt.Sprintf("%s %s exists on the host, but the cluster's stored data is older and lacks it. Create it again to use or delete it.", r.kind.Kind, name))
		return host, nil
	default:
		if err = t.ensureNamespace(ctx, name.Namespace); err == nil {
			err = client.IgnoreAlreadyExists(r.recreate(ctx, name, host))
		}
	}
	if err != nil {
		return none, fmt.Errorf("recovering %s %s from the host: %w", r.kind.Kind, name, err)
	}
	return none, errRecovering()
}

// adoptHostObject makes host the copy of object, which has the same name and another UID.
func (r recovery[T]) adoptHostObject(ctx context.Context, t *Tenant, object, host T) error {
	if r.removeOutdated != nil {
		if removed, err := r.removeOutdated(ctx, object, host); err != nil || removed {
			return client.IgnoreNotFound(err)
		}
	}
	if object.GetDeletionTimestamp() != nil { // Its deletion is not one of host.
		return nil
	}
	adopted := host.DeepCopyObject().(T)
	adopted.SetAnnotations(labels.Merge(host.GetAnnotations(), labels.Set{translate.UIDKey: string(object.GetUID())}))
	if err := t.Syncer.host.Live.Update(ctx, adopted); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Recovered a host object that is newer than the store", "kind", r.kind, "object", klog.KObj(object))
	t.warn(ctx, object, "Recovered", "This object is newer than the cluster's stored data, and has been recovered from the host with its data.")
	return nil
}

func (t *Tenant) ensureNamespace(ctx context.Context, name string) error {
	if _, err := t.core.Namespaces().Lister().Get(name); err == nil {
		return nil
	}
	_, err := t.client().CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return client.IgnoreAlreadyExists(err)
}

// pruneDeletionRecords removes those of one name's records whose object is gone from both sides.
func (m *mirror[T]) pruneDeletionRecords(ctx context.Context, records []controlplane.DeletionRecord, object T) error {
	t := m.tenant
	for _, record := range records {
		if exists(object) && object.GetUID() == record.UID {
			continue
		}
		if remaining := deletionRecordTTL - t.host.Clock.Since(record.Time); remaining > 0 {
			t.queue.addAfter(m, record.Name, remaining)
			continue
		}
		host, err := m.get(ctx, t.host.Live, record.Name)
		if err == nil && (!exists(host) || translate.OriginUID(host) != record.UID) {
			err = t.cluster.RemoveDeletionRecord(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deletionSweep enqueues the names that have deletion records from before the tenant started.
type deletionSweep struct {
	tenant    *Tenant
	groupKind schema.GroupKind
	mirror    kind
}

func (s *deletionSweep) sync(ctx context.Context, _ cache.ObjectName) error {
	records, err := s.tenant.cluster.ListDeletionRecords(ctx, s.groupKind, cache.ObjectName{})
	for _, record := range records {
		s.tenant.queue.add(s.mirror, record.Name)
	}
	return err
}
