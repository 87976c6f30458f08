package syncer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// hostClassKey marks the classes in a tenant that show the host's. It grants
// nothing: what a tenant may use is always read from the Tenant and the host.
const hostClassKey = "sublet.dev/host-class"

type classWriter[T object] interface {
	Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// class shows a tenant the granted classes of one kind. It syncs them all at once, under an empty name.
type class[T object] struct {
	tenant   *Tenant
	informer cache.SharedIndexInformer
	list     func() client.ObjectList
	writer   func() classWriter[T]
	listed   func(*v1alpha1.Classes) []string
	// defaultKey is the annotation of the class that is granted when the admin lists none.
	defaultKey    string
	soleIsDefault bool
	// listImplicit, if set, returns those of the listed classes that need no object on the host.
	listImplicit func(listed []string) []T
	// show returns the tenant's view of a class, or nil if it needs none.
	show func(host T, meta metav1.ObjectMeta) T
}

func addClass[T object](t *Tenant, c *class[T]) *class[T] {
	c.tenant, t.classes.all = t, append(t.classes.all, c)
	t.watch(c.informer, func(before, after client.Object) {
		if before != nil && before.GetLabels()[hostClassKey] != "" || after != nil && after.GetLabels()[hostClassKey] != "" {
			t.queue.add(c, cache.ObjectName{})
		}
	})
	return c
}

func (c *class[T]) hostChanged(object client.Object) {
	if _, ok := object.(T); ok && (c.defaultKey != "" || len(c.listed(&c.tenant.translator().Spec.Classes)) > 0) {
		c.tenant.queue.add(c, cache.ObjectName{})
	}
}

func (c *class[T]) granted(ctx context.Context) (granted []T, err error) {
	list, listed := c.list(), c.listed(&c.tenant.translator().Spec.Classes)
	if err := c.tenant.host.Client.List(ctx, list); err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		host := item.(T)
		isDefault := host.GetAnnotations()[c.defaultKey] == "true" || c.soleIsDefault && meta.LenList(list) == 1
		if translate.Grants(listed, host.GetName(), isDefault) {
			granted = append(granted, host)
		}
		return nil
	})
	if c.listImplicit == nil {
		return granted, err
	}
	for _, implicit := range c.listImplicit(listed) {
		if !slices.ContainsFunc(granted, func(host T) bool { return host.GetName() == implicit.GetName() }) {
			granted = append(granted, implicit)
		}
	}
	return granted, err
}

// allows fails closed. Use isGranted where false deletes something.
func (c *class[T]) allows(ctx context.Context, name string) bool {
	isGranted, err := c.isGranted(ctx, name)
	return isGranted && err == nil
}

func (c *class[T]) isGranted(ctx context.Context, name string) (bool, error) {
	if name == "" {
		return false, nil
	}
	granted, err := c.granted(ctx)
	return slices.ContainsFunc(granted, func(host T) bool { return host.GetName() == name }), err
}

// defaultName is the class that the tenant has marked as its default.
func (c *class[T]) defaultName() string {
	for _, item := range c.informer.GetStore().List() {
		if have := item.(T); have.GetAnnotations()[c.defaultKey] == "true" {
			return have.GetName()
		}
	}
	return ""
}

// sync replaces a class that differs, since most of a class's fields cannot be updated.
func (c *class[T]) sync(ctx context.Context, _ cache.ObjectName) error {
	if !c.informer.HasSynced() {
		return errNotSynced()
	}
	granted, err := c.granted(ctx)
	if err != nil {
		return err
	}
	wanted := map[string]T{}
	for _, host := range granted {
		meta := metav1.ObjectMeta{Name: host.GetName(), Labels: map[string]string{hostClassKey: "true"}}
		if c.defaultKey != "" && (len(granted) == 1 || host.GetAnnotations()[c.defaultKey] == "true") {
			meta.Annotations = map[string]string{c.defaultKey: "true"}
		}
		if want := c.show(host, meta); exists(want) {
			wanted[want.GetName()] = want
		}
	}
	changed := false
	for _, item := range c.informer.GetStore().List() {
		have := item.(T)
		want, isWanted := wanted[have.GetName()]
		if isWanted && c.same(have, want) {
			delete(wanted, have.GetName())
		} else if isWanted || have.GetLabels()[hostClassKey] != "" {
			if err := c.writer().Delete(ctx, have.GetName(), metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
				return err
			}
			changed = true
		}
	}
	for _, want := range wanted {
		if _, err := c.writer().Create(ctx, want, metav1.CreateOptions{}); err != nil {
			return err
		}
		changed = true
	}
	if changed {
		c.tenant.replay() // Objects may have been waiting for the class.
	}
	return nil
}

// same ignores metadata, so that the tenant can choose its default among the classes.
func (c *class[T]) same(have, want T) bool {
	return have.GetLabels()[hostClassKey] != "" && equality.Semantic.DeepEqual(c.show(have, metav1.ObjectMeta{}), c.show(want, metav1.ObjectMeta{}))
}
