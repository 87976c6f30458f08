package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

// A big kind is listed from a cache, and a much watched one is watched from it. Neither may show.
func TestBigAndBusyKindsStayExact(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t), newTenant(t)
	configMaps := tenant.Typed.CoreV1().ConfigMaps("default")
	start, err := configMaps.List(t.Context(), metav1.ListOptions{})
	Must(t, err)
	var want []string
	var watchers []apiwatch.Interface
	for i := range 200 {
		created := bigConfigMap(fmt.Sprintf("c%03d", i), 1)
		created.Labels = map[string]string{"kept": "yes"}
		Must(t, errors.Join(tenant.Create(t.Context(), created), createSecret(t, other.Cluster)))
		want = append(want, "default/"+created.Name)
		Must(t, Same(tenant.Names(t, &corev1.ConfigMapList{}, client.HasLabels{"kept"}), want))
		if i%10 == 0 {
			watcher, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: []string{start.ResourceVersion, ""}[i/10%2], LabelSelector: "kept"})
			Must(t, err)
			defer watcher.Stop()
			watchers = append(watchers, watcher)
		}
	}
	for _, watcher := range watchers {
		var heard []string
		for range want {
			heard = append(heard, "default/"+(<-watcher.ResultChan()).Object.(*corev1.ConfigMap).Name)
		}
		Must(t, Same(slices.Sorted(slices.Values(heard)), want))
	}

	var paged []string
	Must(t, pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return configMaps.List(ctx, options)
	}).
		EachListItem(t.Context(), metav1.ListOptions{Limit: 30, LabelSelector: "kept"}, func(item runtime.Object) error {
			paged = append(paged, "default/"+item.(*corev1.ConfigMap).Name)
			return nil
		}))
	Must(t, Same(paged, want))
	Must(t, tenant.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace("default"), client.HasLabels{"kept"}))
	Must(t, Same(tenant.Names(t, &corev1.ConfigMapList{}, client.HasLabels{"kept"}), nil))
}
