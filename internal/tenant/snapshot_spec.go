package tenant

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/controlplane"
)

// UnpackOptions say what a snapshot becomes. Its JSON passes between the CLI and the server, which may be of different releases.
type UnpackOptions struct {
	Name string `json:"Name"`
	// Overwrite replaces all that an existing tenant has. It keeps its spec, unless another is asked for, and its credentials.
	Overwrite bool `json:"Overwrite"`
	// Manifest, if set, has the spec, labels and annotations. Otherwise TrustSpec takes the snapshot's spec with its grants.
	Manifest  *v1alpha1.Tenant `json:"Manifest"`
	TrustSpec bool             `json:"TrustSpec"`
	// Mode, if set, wins over both.
	Mode v1alpha1.Mode `json:"Mode"`
	// StorageClasses maps the snapshot's to this host's.
	StorageClasses map[string]string `json:"StorageClasses"`

	ownSpec bool
}

// harmless is the part of a spec that gives no more than an empty one does. A field that is not named here is never taken on a file's word.
func harmless(spec v1alpha1.TenantSpec) v1alpha1.TenantSpec {
	kept := v1alpha1.TenantSpec{Mode: spec.Mode, ContainerDefaults: spec.ContainerDefaults}
	kept.Dedicated.KubernetesVersion, kept.Network.ClusterDomain = spec.Dedicated.KubernetesVersion, spec.Network.ClusterDomain
	kept.Sleep.After, kept.Sleep.IgnoredUsers, kept.Nodes.Obfuscate = spec.Sleep.After, spec.Sleep.IgnoredUsers, spec.Nodes.Obfuscate
	kept.Sync.Disabled = spec.Sync.Disabled
	if spec.Isolation.PodSecurity == "restricted" {
		kept.Isolation.PodSecurity = spec.Isolation.PodSecurity
	}
	if spec.Nodes.Show == v1alpha1.ShowNone {
		kept.Nodes.Show = spec.Nodes.Show
	}
	return kept
}

// wantedTenant has its template filled in, since the restore goes by the spec before the tenant starts.
func (u *unpacking) wantedTenant(ctx context.Context) (*v1alpha1.Tenant, error) {
	o, manifest := &u.options, &u.file.Manifest
	tenant := &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: o.Name}, Spec: harmless(manifest.Spec)}
	spec := &tenant.Spec
	switch {
	case o.Manifest != nil:
		tenant.Labels, tenant.Annotations, *spec = o.Manifest.Labels, o.Manifest.Annotations, o.Manifest.Spec
	case o.Name == manifest.Tenant && o.TrustSpec:
		*spec = manifest.Spec
	case o.TrustSpec || o.ownSpec: // These belong to the original.
		*spec = manifest.Spec
		spec.HostNamespace.Name, spec.WorkloadIdentities, spec.Protected = "", nil, false
	}
	if err := u.fillAhead(ctx, spec, o.Mode); err != nil {
		return nil, fmt.Errorf("the Tenant's template cannot be applied: %w", err)
	}
	if spec.Mode = cmp.Or(o.Mode, spec.Mode, manifest.Spec.Mode); o.Mode == v1alpha1.ModeVirtual {
		spec.Dedicated = v1alpha1.Dedicated{}
	}
	return tenant, nil
}

// leftOut names the fields that a spec has and another does not have alike.
func leftOut(from, in *v1alpha1.TenantSpec) []string {
	had, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(from) // Both have been JSON.
	has, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(in)
	var fields []string
	for _, key := range slices.Sorted(maps.Keys(had)) {
		if key != "mode" && !reflect.DeepEqual(had[key], has[key]) {
			fields = append(fields, key)
		}
	}
	return fields
}

// checkVersion refuses objects that the tenant's API may be too old for.
func checkVersion(manifest *archive.Manifest, spec *v1alpha1.TenantSpec) error {
	have := cmp.Or(spec.Dedicated.KubernetesVersion, controlplane.KubernetesVersion)
	from, err := version.ParseMajorMinor(manifest.KubernetesVersion)
	if err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	if from.GreaterThan(version.MustParseMajorMinor(have)) {
		return fmt.Errorf("it is of Kubernetes %s, and the tenant would have %s, which is older", from, have)
	}
	return nil
}
