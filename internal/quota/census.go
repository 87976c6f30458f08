package quota

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// census follows the host's objects of each resource that some quota counts.
type census struct {
	life    context.Context
	client  client.WithWatch
	changed func(namespace string)

	mu      sync.Mutex
	tallies map[string]*tally
}

// example returns empty objects of a meter's resource, with no more fields than it reads.
func (c *census) example(m meter) (client.Object, client.ObjectList, error) {
	if m.empty != nil {
		object, list := m.empty()
		return object, list, nil
	}
	kind, err := c.client.RESTMapper().KindFor(m.GroupResource().WithVersion(""))
	object, list := &metav1.PartialObjectMetadata{}, &metav1.PartialObjectMetadataList{}
	object.SetGroupVersionKind(kind)
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return object, list, err
}

// follow starts the tallies that are missing. A resource that the host lacks has no objects.
func (c *census) follow(meters []meter) error {
	for _, m := range meters {
		_, list, err := c.example(m)
		if meta.IsNoMatchError(err) {
			continue
		}
		if err != nil {
			return err
		}
		c.mu.Lock()
		if c.tallies[m.resource()] == nil {
			c.tallies[m.resource()] = newTally(&c.mu, m, c.changed)
			go cache.NewNamedReflector(m.resource(), c.listWatch(list), nil, c.tallies[m.resource()], 0).RunWithContext(c.life)
		}
		c.mu.Unlock()
	}
	return nil
}

func (c *census) listWatch(empty client.ObjectList) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list := empty.DeepCopyObject().(client.ObjectList)
			return list, c.client.List(ctx, list)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			return c.client.Watch(ctx, empty.DeepCopyObject().(client.ObjectList), &client.ListOptions{Raw: &options})
		},
	}
}

// count is one reading of the tallies, for one quota.
type count struct {
	used       corev1.ResourceList
	namespaces []v1alpha1.NamespaceUsage
	at         map[string]string
	// open has the reservations that used does not cover.
	open []v1alpha1.Reservation
}

// count returns nil if a tally is behind the count in the quota's status, which another
// instance may have made: going back would forget objects whose reservations are gone.
func (c *census) count(quota *v1alpha1.ClusterResourceQuota, meters []meter, selector labels.Selector, now time.Time) *count {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := &count{at: map[string]string{}}
	for _, m := range meters {
		if t := c.tallies[m.resource()]; t != nil {
			if t.version == "" || isLater(quota.Status.CountedAt[m.resource()], t.version) {
				return nil
			}
			result.at[m.resource()] = t.version
		}
	}
	for name := range c.tallies[namespaces].labels {
		if c.selects(selector, name) {
			used := limited(c.usageOf(name, meters), corev1.ResourceList(quota.Spec.Hard))
			result.used, result.namespaces = quotav1.Add(result.used, used), append(result.namespaces, v1alpha1.NamespaceUsage{Namespace: name, Used: used})
		}
	}
	slices.SortFunc(result.namespaces, func(a, b v1alpha1.NamespaceUsage) int { return cmp.Compare(a.Namespace, b.Namespace) })
	for _, r := range quota.Status.Reservations {
		// The object may have been seen before its namespace's labels.
		t := c.tallies[r.Resource]
		if t == nil || !t.settles(r) || !c.selects(selector, cmp.Or(r.Namespace, r.Name)) && now.Before(r.Expires.Time) {
			result.open = append(result.open, r)
		}
	}
	return result
}

func (c *census) selects(selector labels.Selector, namespace string) bool {
	t := c.tallies[namespaces]
	return t != nil && t.labels[namespace] != nil && namespace != v1alpha1.SystemNamespace && selector.Matches(t.labels[namespace])
}

func (c *census) usageOf(namespace string, meters []meter) (usage corev1.ResourceList) {
	for _, m := range meters {
		if t := c.tallies[m.resource()]; t != nil {
			usage = quotav1.Add(usage, t.byNamespace[namespace])
		}
	}
	return usage
}

// survey asks the host what a namespace holds. The tallies may not show its newest objects.
func (c *census) survey(namespace string, meters []meter) (total corev1.ResourceList, _ error) {
	ctx, cancel := context.WithTimeout(c.life, commitTimeout)
	defer cancel()
	for _, m := range meters {
		_, list, err := c.example(m)
		if err == nil {
			err = c.client.List(ctx, list, client.InNamespace(namespace))
		}
		if err == nil {
			err = meta.EachListItem(list, func(object runtime.Object) error {
				usage, err := m.Usage(object)
				total = quotav1.Add(total, usage)
				return err
			})
		}
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return total, nil
}

// failed asks the host whether a write that is past its time never came about. Its tally may just be behind.
func (c *census) failed(ctx context.Context, r v1alpha1.Reservation) bool {
	object, _, err := c.example(counter(schema.ParseGroupResource(r.Resource)))
	if err == nil {
		err = c.client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, object)
	}
	return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || err == nil && (object.GetUID() != r.UID || !isLater(object.GetResourceVersion(), r.Base))
}
