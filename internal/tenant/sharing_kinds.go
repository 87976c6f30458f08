package tenant

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// readCRD returns nil unless the host serves it.
func (f *finding) readCRD(ctx context.Context, name string) (*extensionsv1.CustomResourceDefinition, error) {
	crd, err := readOne[*extensionsv1.CustomResourceDefinition](ctx, f, extensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"), cache.ObjectName{Name: name})
	if crd == nil || !apihelpers.IsCRDConditionTrue(crd, extensionsv1.Established) || !(&translate.SharedKind{CRD: crd}).Version().Served {
		return nil, err
	}
	return crd, nil
}

func (f *finding) findKinds(ctx context.Context) error {
	spec := &f.tenant.Spec
	for _, rule := range spec.Sync.Rules {
		if !slices.Contains(spec.HostCRDs, rule.CRD) {
			f.fault("sync.rules[%s]: hostCRDs does not list it", rule.CRD)
		}
	}
	for _, name := range sets.List(sets.New(spec.HostCRDs...)) {
		crd, err := f.readCRD(ctx, name)
		switch {
		case err != nil:
			return err
		case crd == nil:
			f.fault("hostCRDs: the host does not serve %s", name)
		case crd.Spec.Scope == extensionsv1.ClusterScoped:
			f.fault("hostCRDs: %s is cluster-scoped; list its objects in sync.fromHost", name)
		case f.comesWithClasses(name):
			f.fault("hostCRDs: %s comes with spec.classes", name)
		default:
			kind := translate.SharedKind{CRD: crd, Synced: true}
			if err := f.findRule(&kind); err != nil {
				kind.Fault = err.Error()
				f.fault("sync.rules[%s]: %s", name, err)
			}
			f.sharing.Kinds = append(f.sharing.Kinds, kind)
		}
	}
	return nil
}

// comesWithClasses reports whether the syncer has copies of a kind anyway.
func (f *finding) comesWithClasses(crd string) bool {
	classes := &f.tenant.Spec.Classes
	plural, group, _ := strings.Cut(crd, ".")
	return len(classes.Snapshot) > 0 && group == snapshotv1.GroupName ||
		len(classes.Gateway) > 0 && group == gatewayv1.GroupName && slices.Contains([]string{"gateways", "httproutes", "grpcroutes"}, plural)
}

// findRule does not hold a built-in rule to the CRD, since the host may have an older release.
func (f *finding) findRule(kind *translate.SharedKind) error {
	isFor := func(rule v1alpha1.SyncRule) bool { return rule.CRD == kind.CRD.Name }
	rules := f.tenant.Spec.Sync.Rules
	if i := slices.IndexFunc(rules, isFor); i >= 0 {
		kind.Fields = rules[i].Fields
		return translate.CheckRule(kind.Fields, kind.Version().Schema.OpenAPIV3Schema)
	}
	rules, err := f.sources.builtinRules()
	if i := slices.IndexFunc(rules, isFor); i >= 0 {
		kind.Fields = rules[i].Fields
		return err
	}
	return errors.New("there is no such rule, and none is built in")
}

// takeBackKinds deletes the copies of a CRD that the tenant has lost, even if it sleeps.
func (f *finding) takeBackKinds(ctx context.Context) error {
	namespace := &corev1.Namespace{}
	key := client.ObjectKey{Name: f.tenant.HostNamespaceName()}
	if err := f.Client.Get(ctx, key, namespace); client.IgnoreNotFound(err) != nil {
		return err
	}
	had, keep := sets.New(strings.Fields(namespace.Annotations[translate.SyncedKindsKey])...), sets.New(f.tenant.Spec.HostCRDs...)
	for name := range had.Difference(keep) {
		if found, err := f.deleteCopies(ctx, name); found || err != nil {
			// The syncer has yet to hear of it, and may make them again.
			keep.Insert(name)
			f.recheckIn(time.Second)
			if err != nil {
				f.fault("hostCRDs: the copies of %s cannot be taken back: %s", name, err)
			}
		}
	}
	if had.Equal(keep) {
		return nil
	}
	_, err := f.ensureOwnNamespace(ctx, key.Name, func(namespace *corev1.Namespace) {
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, translate.SyncedKindsKey, strings.Join(sets.List(keep), " "))
	})
	return err
}

func (f *finding) deleteCopies(ctx context.Context, name string) (found bool, _ error) {
	crd, err := f.readCRD(ctx, name)
	if crd == nil || crd.Spec.Scope == extensionsv1.ClusterScoped || f.comesWithClasses(name) || translate.IsSnapshotCRD(name) {
		return false, err
	}
	copies := (&translate.SharedKind{CRD: crd}).List()
	err = f.Live.List(ctx, copies, client.InNamespace(f.tenant.HostNamespaceName()), client.HasLabels{translate.NameKey})
	for _, host := range copies.Items {
		// An operator may have passed a copy's labels on to what it has made.
		if origin := translate.Origin(&host); host.GetDeletionTimestamp() == nil && host.GetName() == translate.Name(origin.Namespace, origin.Name) {
			found, err = true, errors.Join(err, client.IgnoreNotFound(f.Live.Delete(ctx, &host, client.Preconditions{UID: new(host.GetUID())})))
		}
	}
	return found, err
}
