package controlplane

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/api/legacyscheme"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane/caches"
	"github.com/sublet-dev/sublet/internal/store"
)

// A view is the ResourceQuota that shows the tenant's quota in one of its namespaces.
// Like seeds, views go straight to the store.
const (
	quotaKind caches.Kind = "builtin/resourcequotas"
	// viewDelay lets changes share a round of writes. It grows with the time that a round takes.
	viewDelay = 250 * time.Millisecond
	// fullRetry is for a full store, which must not keep the tenant from reading.
	fullRetry = 30 * time.Second
)

type quotaViews struct {
	due atomic.Bool
	// took is the last round's time.
	took atomic.Int64

	mu    sync.Mutex
	shown v1alpha1.QuotaUsage
}

func isQuotaViewKey(key string) bool {
	return strings.HasPrefix(key, string(quotaKind)+"/") && path.Base(key) == v1alpha1.QuotaName
}

// blankQuotaView shows upstream's quota plugin and controller views with no limits. They
// would take them for a namespace's own, and write that namespace's usage into them.
func blankQuotaView(decode caches.Decoder) caches.Decoder {
	return func(value []byte) (runtime.Object, error) {
		object, err := decode(value)
		if view, ok := object.(*corev1.ResourceQuota); ok && view.Name == v1alpha1.QuotaName {
			view.Spec, view.Status = corev1.ResourceQuotaSpec{}, corev1.ResourceQuotaStatus{Hard: corev1.ResourceList{}, Used: corev1.ResourceList{}}
		}
		return object, err
	}
}

func (c *Cluster) keepQuotaViews() error {
	if err := c.writeQuotaViews(); store.IsFull(err) {
		c.refreshQuotaViews()
	} else if err != nil {
		return err
	}
	core := c.informers.Core().V1()
	_, namespacesErr := core.Namespaces().Informer().AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(_ any, initial bool) {
			if !initial {
				c.refreshQuotaViews()
			}
		},
		UpdateFunc: func(_, _ any) { c.refreshQuotaViews() },
		DeleteFunc: func(any) { c.refreshQuotaViews() },
	})
	_, viewsErr := core.ResourceQuotas().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, after any) {
			if after.(*corev1.ResourceQuota).DeletionTimestamp != nil {
				c.refreshQuotaViews()
			}
		},
		DeleteFunc: func(any) { c.refreshQuotaViews() },
	})
	return errors.Join(namespacesErr, viewsErr)
}

func (c *Cluster) refreshQuotaViews() {
	if c.quotaViews.due.Swap(true) {
		return
	}
	time.AfterFunc(viewDelay+20*time.Duration(c.quotaViews.took.Load()), func() {
		defer utilruntime.HandleCrashWithContext(c.ctx)
		c.quotaViews.due.Store(false)
		if err := c.writeQuotaViews(); store.IsFull(err) {
			time.AfterFunc(fullRetry, c.refreshQuotaViews)
		} else if err != nil {
			c.stop(err)
		}
	})
}

func (c *Cluster) writeQuotaViews() error {
	if c.writes.Add(1) != nil {
		return errStopping()
	}
	defer c.writes.Done()
	views := &c.quotaViews
	views.mu.Lock()
	defer views.mu.Unlock()
	defer func(start time.Time) { views.took.Store(int64(min(time.Since(start), time.Second/2))) }(time.Now())

	usage := c.quota.Usage()
	if !equality.Semantic.DeepEqual(views.shown, usage) {
		views.shown = usage
		c.config.UsageChanged()
	}
	stored, _, err := c.space.List(c.ctx, string(quotaKind)+"/")
	if err != nil {
		return fmt.Errorf("showing the quota: %w", err)
	}
	unwanted := map[string]store.Entry{}
	for _, entry := range stored {
		if isQuotaViewKey(entry.Key) {
			unwanted[entry.Key] = entry
		}
	}
	group, ctx := errgroup.WithContext(c.ctx)
	group.SetLimit(store.Parallelism)
	namespaces, _ := c.informers.Core().V1().Namespaces().Lister().List(labels.Everything())
	for _, namespace := range namespaces {
		if key := path.Join(string(quotaKind), namespace.Name, v1alpha1.QuotaName); namespace.DeletionTimestamp == nil {
			entry := unwanted[key]
			entry.Key = key
			delete(unwanted, key)
			group.Go(func() error { return c.writeQuotaView(ctx, namespace.Name, entry, usage) })
		}
	}
	for _, entry := range unwanted {
		group.Go(func() error { return c.space.Delete(ctx, entry) })
	}
	return group.Wait()
}

// writeQuotaView may lose to the tenant's delete, which brings another round.
func (c *Cluster) writeQuotaView(ctx context.Context, namespace string, entry store.Entry, usage v1alpha1.QuotaUsage) (err error) {
	have := &corev1.ResourceQuota{}
	if entry.Revision != 0 {
		if err := runtime.DecodeInto(legacyscheme.Codecs.UniversalDeserializer(), entry.Value, have); err != nil {
			return fmt.Errorf("reading %s: %w", entry.Key, err)
		}
	}
	view := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.QuotaName, UID: have.UID, CreationTimestamp: have.CreationTimestamp},
		Spec:       corev1.ResourceQuotaSpec{Hard: usage.Hard},
		Status:     corev1.ResourceQuotaStatus{Hard: usage.Hard, Used: usage.Used},
	}
	if have.UID == "" || have.DeletionTimestamp != nil {
		view.UID, view.CreationTimestamp = uuid.NewUUID(), metav1.NewTime(c.config.Clock.Now())
	} else if equality.Semantic.DeepEqual(have.Status, view.Status) {
		return nil
	}
	if entry.Value, err = runtime.Encode(c.shared.storage.codec(quotaKind), view); err == nil {
		_, _, err = c.space.Put(ctx, entry)
	}
	return err
}
