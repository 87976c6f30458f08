package controlplane

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/request"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/metrics/pkg/apis/metrics"
	"k8s.io/metrics/pkg/apis/metrics/install"
	"k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

func newMetricsScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return scheme
}

// metricsGroup serves metrics.k8s.io. It is there even if the host has no metrics
// server, so that discovery, and with it deleting a namespace, never depends on one.
func metricsGroup(scheme *runtime.Scheme) *genericserver.APIGroupInfo {
	info := genericserver.NewDefaultAPIGroupInfo(metrics.GroupName, scheme, metav1.ParameterCodec, serializer.NewCodecFactory(scheme))
	for _, version := range info.PrioritizedVersions {
		info.VersionedResourcesStorageMap[version.Version] = map[string]rest.Storage{
			"pods":  newMetricsStorage("pod", true, &metrics.PodMetrics{}, &metrics.PodMetricsList{}, podMetrics),
			"nodes": newMetricsStorage("node", false, &metrics.NodeMetrics{}, &metrics.NodeMetricsList{}, nodeMetrics),
		}
	}
	return &info
}

type measured interface {
	runtime.Object
	metav1.Object
}

type metricsStorage struct {
	rest.TableConvertor
	singular     string
	namespaced   bool
	object, list runtime.Object
	measure      func(*Cluster, []PodMetrics) ([]measured, error)
}

func newMetricsStorage(singular string, namespaced bool, object, list runtime.Object, measure func(*Cluster, []PodMetrics) ([]measured, error)) *metricsStorage {
	return &metricsStorage{rest.NewDefaultTableConvertor(metrics.Resource(singular + "s")), singular, namespaced, object, list, measure}
}

func (m *metricsStorage) New() runtime.Object     { return m.object.DeepCopyObject() }
func (m *metricsStorage) NewList() runtime.Object { return m.list.DeepCopyObject() }
func (m *metricsStorage) NamespaceScoped() bool   { return m.namespaced }
func (m *metricsStorage) GetSingularName() string { return "" } // "pod" and "node" must not resolve to these.
func (m *metricsStorage) Destroy()                {}

func (m *metricsStorage) matching(ctx context.Context, matches func(measured) bool) ([]runtime.Object, error) {
	c, err := clusterFrom(ctx)
	if err != nil {
		return nil, err
	}
	pods, err := c.host.PodMetrics(ctx)
	if err != nil {
		return nil, err
	}
	all, err := m.measure(c, pods)
	var items []runtime.Object
	for _, item := range all {
		if namespace := request.NamespaceValue(ctx); (namespace == "" || namespace == item.GetNamespace()) && matches(item) {
			items = append(items, item)
		}
	}
	return items, err
}

func (m *metricsStorage) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	items, err := m.matching(ctx, func(item measured) bool { return item.GetName() == name })
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, apierrors.NewNotFound(metrics.Resource(m.singular+"s"), name)
	}
	return items[0], nil
}

func (m *metricsStorage) List(ctx context.Context, options *metainternal.ListOptions) (runtime.Object, error) {
	items, err := m.matching(ctx, func(item measured) bool {
		name := fields.Set{"metadata.name": item.GetName(), "metadata.namespace": item.GetNamespace()}
		return (options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set(item.GetLabels()))) &&
			(options.FieldSelector == nil || options.FieldSelector.Matches(name))
	})
	if err != nil {
		return nil, err
	}
	list := m.NewList()
	return list, meta.SetList(list, items)
}

func podMetrics(_ *Cluster, pods []PodMetrics) (items []measured, _ error) {
	for _, pod := range pods {
		item := &metrics.PodMetrics{}
		if err := v1beta1.Convert_v1beta1_PodMetrics_To_metrics_PodMetrics(&pod.PodMetrics, item, nil); err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// nodeMetrics is what the tenant's own pods use on each node that it sees.
func nodeMetrics(c *Cluster, pods []PodMetrics) (items []measured, _ error) {
	nodes, err := c.informers.Core().V1().Nodes().Lister().List(labels.Everything())
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	byName := map[string]*metrics.NodeMetrics{}
	for _, node := range nodes {
		byName[node.Name] = &metrics.NodeMetrics{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels},
			Timestamp:  metav1.NewTime(c.config.Clock.Now()),
			Usage:      corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}},
		}
		items = append(items, byName[node.Name])
	}
	for _, used := range pods {
		if node := byName[used.Node]; node != nil {
			for _, container := range used.Containers {
				node.Usage, node.Window = quota.Add(node.Usage, container.Usage), used.Window
			}
		}
	}
	return items, err
}
