package controlplane

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/apis/core"

	"github.com/sublet-dev/sublet/internal/store"
)

// A deletion record has the key meta/deleted:KIND:NAMESPACE:NAME:UID, and the deletion time as its value. This is a stored format.
const deletionRecordPrefix = "meta/deleted:"

// DeletionRecord is evidence that the tenant deleted an object whose host object holds data.
// An object's absence is no such evidence, since the store may be an older copy.
type DeletionRecord struct {
	Name cache.ObjectName
	UID  types.UID
	Time time.Time

	entry store.Entry
}

func formatDeletionPrefix(kind schema.GroupKind, name cache.ObjectName) string {
	if name.Name == "" {
		return deletionRecordPrefix + kind.String() + ":"
	}
	return deletionRecordPrefix + kind.String() + ":" + name.Namespace + ":" + name.Name + ":"
}

// withDeletionRecord writes the record after validate has passed and before the object is removed, so that no crash can leave a deletion without one.
func (c *Cluster) withDeletionRecord(validate storage.ValidateObjectFunc) storage.ValidateObjectFunc {
	return func(ctx context.Context, object runtime.Object) error {
		if err := validate(ctx, object); err != nil {
			return err
		}
		var kind schema.GroupKind
		switch object.(type) {
		case *core.PersistentVolumeClaim:
			kind = corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim").GroupKind()
		case runtime.Unstructured:
			kind = object.GetObjectKind().GroupVersionKind().GroupKind()
		default:
			return nil
		}
		if !c.host.HoldsData(kind) {
			return nil
		}
		deleted := object.(metav1.Object)
		return c.space.PutMarker(ctx, formatDeletionPrefix(kind, cache.MetaObjectToName(deleted))+string(deleted.GetUID()), c.config.Clock.Now().AppendFormat(nil, time.RFC3339))
	}
}

// ListDeletionRecords returns the records of the objects with a name, or of the whole kind if name is empty.
func (c *Cluster) ListDeletionRecords(ctx context.Context, kind schema.GroupKind, name cache.ObjectName) ([]DeletionRecord, error) {
	entries, _, err := c.space.List(ctx, formatDeletionPrefix(kind, name))
	if err != nil {
		return nil, err
	}
	records := make([]DeletionRecord, len(entries))
	for i, entry := range entries {
		fields := strings.Split(entry.Key, ":")
		deletionTime, err := time.Parse(time.RFC3339, string(entry.Value))
		if err != nil || len(fields) != 5 {
			return nil, fmt.Errorf("invalid deletion record %q in the store", entry.Key)
		}
		records[i] = DeletionRecord{Name: cache.NewObjectName(fields[2], fields[3]), UID: types.UID(fields[4]), Time: deletionTime, entry: entry}
	}
	return records, nil
}

// RemoveDeletionRecord is for a record whose host object no longer exists.
func (c *Cluster) RemoveDeletionRecord(ctx context.Context, record DeletionRecord) error {
	return c.space.Delete(ctx, record.entry)
}

// isDeletionRecord reports whether key is that of a DeletionRecord.
func isDeletionRecord(key string) bool { return strings.HasPrefix(key, deletionRecordPrefix) }
