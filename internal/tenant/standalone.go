package tenant

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/templates"
)

// isStandalone is for a cluster that has been installed in one namespace, with no shared server.
func (s *scope) isStandalone() bool { return s.orders != nil && s.orders.Link == "" }

// standaloneOrders reads the spec in the chart's values. Its Secret takes the annotation that puts it to sleep.
func standaloneOrders(ctx context.Context, secret *corev1.Secret) (*Orders, error) {
	var given map[string]any
	schema, err := templates.NewSchema()
	if err := cmp.Or(err, utiljson.Unmarshal(secret.Data[specKey], &given)); err != nil {
		return nil, err
	}
	spec, err := schema.Admit(ctx, given)
	if err := cmp.Or(err, refuseShared(given, "")); err != nil {
		return nil, fmt.Errorf("the chart's standalone.spec: %w", err)
	}
	spec.HostNamespace.Name = secret.Namespace
	named := metav1.ObjectMeta{Name: secret.Labels[v1alpha1.TenantLabel], UID: types.UID(secret.Namespace), Annotations: secret.Annotations}
	return &Orders{Tenant: v1alpha1.Tenant{ObjectMeta: named, Spec: spec}}, nil
}

// standaloneFields are those of a spec that need no shared server.
const standaloneFields = `mode dedicated quota unlimited containerDefaults limits audit sleep access
isolation.podSecurity isolation.network isolation.allowedRanges isolation.trustCachedImages network.clusterDomain network.loadBalancers network.hosts network.annotations
classes.storage classes.ingress classes.runtime classes.ownRuntimes classes.priority classes.device nodes placement sync.disabled workloadIdentities batteries`

func refuseShared(spec map[string]any, path string) error {
	allowed := strings.Fields(standaloneFields)
	for _, key := range slices.Sorted(maps.Keys(spec)) {
		if slices.Contains(allowed, path+key) {
			continue
		}
		below, isObject := spec[key].(map[string]any)
		if !isObject || !slices.ContainsFunc(allowed, func(field string) bool { return strings.HasPrefix(field, path+key+".") }) {
			return fmt.Errorf("%s needs the shared server", path+key)
		}
		if err := refuseShared(below, path+key+"."); err != nil {
			return err
		}
	}
	return nil
}
