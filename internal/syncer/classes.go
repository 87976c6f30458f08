package syncer

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	storageutil "k8s.io/kubernetes/pkg/apis/storage/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// classes are the host's cluster-wide choices that the admin has granted the tenant.
type classes struct {
	storage  *class[*storagev1.StorageClass]
	ingress  *class[*networkingv1.IngressClass]
	runtime  *class[*nodev1.RuntimeClass]
	priority *class[*schedulingv1.PriorityClass]
	device   *class[*resourcev1.DeviceClass]
	all      []interface {
		kind
		hostChanged(client.Object)
	}
}

func (t *Tenant) addClasses() {
	t.classes.storage = addClass(t, &class[*storagev1.StorageClass]{
		informer: t.informers.Storage().V1().StorageClasses().Informer(),
		list:     func() client.ObjectList { return &storagev1.StorageClassList{} },
		writer:   func() classWriter[*storagev1.StorageClass] { return t.client().StorageV1().StorageClasses() },
		listed:   func(c *v1alpha1.Classes) []string { return c.Storage }, defaultKey: storageutil.IsDefaultStorageClassAnnotation,
		// Parameters name the host's disks, keys and Secrets.
		show: func(host *storagev1.StorageClass, meta metav1.ObjectMeta) *storagev1.StorageClass {
			return &storagev1.StorageClass{
				ObjectMeta: meta, Provisioner: translate.Provisioner,
				ReclaimPolicy: host.ReclaimPolicy, AllowVolumeExpansion: host.AllowVolumeExpansion, VolumeBindingMode: host.VolumeBindingMode,
			}
		},
	})
	t.classes.ingress = addClass(t, &class[*networkingv1.IngressClass]{
		informer: t.informers.Networking().V1().IngressClasses().Informer(),
		list:     func() client.ObjectList { return &networkingv1.IngressClassList{} },
		writer:   func() classWriter[*networkingv1.IngressClass] { return t.client().NetworkingV1().IngressClasses() },
		listed:   func(c *v1alpha1.Classes) []string { return c.Ingress }, defaultKey: networkingv1.AnnotationIsDefaultIngressClass, soleIsDefault: true,
		listImplicit: func(listed []string) (classes []*networkingv1.IngressClass) {
			for _, name := range listed {
				if translate.IsImplicitIngressClass(name) {
					classes = append(classes, &networkingv1.IngressClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.IngressClassSpec{Controller: "sublet.dev/host"}})
				}
			}
			return classes
		},
		show: func(host *networkingv1.IngressClass, meta metav1.ObjectMeta) *networkingv1.IngressClass {
			return &networkingv1.IngressClass{ObjectMeta: meta, Spec: networkingv1.IngressClassSpec{Controller: host.Spec.Controller}}
		},
	})
	// An implicit class causes no event on the host. Every tenant has this namespace, so the event comes at start and with each new spec.
	t.watch(t.core.Namespaces().Informer(), func(before, after client.Object) {
		if before == nil && after.GetName() == metav1.NamespaceDefault && slices.ContainsFunc(t.translator().Spec.Classes.Ingress, translate.IsImplicitIngressClass) {
			t.queue.add(t.classes.ingress, cache.ObjectName{})
		}
	})
	t.classes.runtime = addClass(t, &class[*nodev1.RuntimeClass]{
		informer: t.informers.Node().V1().RuntimeClasses().Informer(),
		list:     func() client.ObjectList { return &nodev1.RuntimeClassList{} },
		writer:   func() classWriter[*nodev1.RuntimeClass] { return t.client().NodeV1().RuntimeClasses() },
		listed:   func(c *v1alpha1.Classes) []string { return c.Runtime },
		show: func(host *nodev1.RuntimeClass, meta metav1.ObjectMeta) *nodev1.RuntimeClass {
			return &nodev1.RuntimeClass{ObjectMeta: meta, Handler: host.Handler, Overhead: host.Overhead, Scheduling: host.Scheduling}
		},
	})
	t.classes.priority = addClass(t, &class[*schedulingv1.PriorityClass]{
		informer: t.informers.Scheduling().V1().PriorityClasses().Informer(),
		list:     func() client.ObjectList { return &schedulingv1.PriorityClassList{} },
		writer:   func() classWriter[*schedulingv1.PriorityClass] { return t.client().SchedulingV1().PriorityClasses() },
		listed:   func(c *v1alpha1.Classes) []string { return c.Priority },
		show: func(host *schedulingv1.PriorityClass, meta metav1.ObjectMeta) *schedulingv1.PriorityClass {
			if strings.HasPrefix(host.Name, "system-") {
				return nil // Every cluster has these.
			}
			return &schedulingv1.PriorityClass{ObjectMeta: meta, Value: host.Value, PreemptionPolicy: host.PreemptionPolicy, Description: host.Description}
		},
	})
	t.classes.device = addClass(t, &class[*resourcev1.DeviceClass]{
		informer: t.informers.Resource().V1().DeviceClasses().Informer(),
		list:     func() client.ObjectList { return &resourcev1.DeviceClassList{} },
		writer:   func() classWriter[*resourcev1.DeviceClass] { return t.client().ResourceV1().DeviceClasses() },
		listed:   func(c *v1alpha1.Classes) []string { return c.Device },
		show: func(host *resourcev1.DeviceClass, meta metav1.ObjectMeta) *resourcev1.DeviceClass {
			return &resourcev1.DeviceClass{ObjectMeta: meta, Spec: resourcev1.DeviceClassSpec{Selectors: host.Spec.Selectors}}
		},
	})
}
