package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
	"github.com/sublet-dev/sublet/internal/volumes"
)

// Snapshots packs and unpacks single tenants.
type Snapshots struct {
	*Reconciler
	Host *rest.Config
}

func (s Snapshots) copier(tenant *v1alpha1.Tenant) *volumes.Copier {
	settings := (&scope{Reconciler: s.Reconciler, tenant: tenant}).names()
	settings.HelperImage = s.HelperImage
	return &volumes.Copier{Host: s.Host, Live: s.Live, Tenant: settings}
}

// TakeOptions say what a snapshot includes.
type TakeOptions struct {
	// Volumes includes the data of the tenant's volumes. That fails if a pod can write to one.
	Volumes bool
	// Pause stops the tenant's pods while that data is read.
	Pause bool
}

// Take writes a snapshot. None of the tenant's own credentials are in it.
func (s Snapshots) Take(ctx context.Context, name string, options TakeOptions, to io.Writer) error {
	tenant, err := s.source(ctx, name)
	if err != nil {
		return err
	}
	manifest, carried, err := s.buildManifest(ctx, tenant, options.Volumes)
	if err != nil {
		return err
	}
	if options.Pause && len(carried) > 0 {
		resume, err := s.pauseTenant(ctx, tenant)
		defer resume()
		if err != nil {
			return err
		}
		if manifest, carried, err = s.buildManifest(ctx, tenant, options.Volumes); err != nil { // Its claims may have changed meanwhile.
			return err
		}
	}
	var file *archive.SnapshotWriter
	err = s.copier(tenant).RunWithoutWriters(ctx, carried, func(ctx context.Context) (err error) {
		if file, err = archive.NewSnapshotWriter(to, manifest); err != nil {
			return err
		}
		return s.writeContent(ctx, tenant, carried, file)
	})
	if err != nil {
		return err
	}
	return file.Close()
}

// buildManifest also returns the host claims whose data the snapshot carries.
func (s Snapshots) buildManifest(ctx context.Context, tenant *v1alpha1.Tenant, withVolumes bool) (manifest archive.Manifest, carried []*corev1.PersistentVolumeClaim, _ error) {
	manifest = archive.Manifest{Taken: s.Clock.Now().UTC(), Tenant: tenant.Name, KubernetesVersion: tenant.Status.KubernetesVersion, Spec: tenant.Spec}
	claims := &corev1.PersistentVolumeClaimList{}
	if err := s.Live.List(ctx, claims, client.InNamespace(tenant.HostNamespaceName()), client.HasLabels{translate.NameKey}); err != nil {
		return manifest, nil, err
	}
	for _, claim := range claims.Items {
		switch origin := archive.Claim(translate.Origin(&claim)); {
		case claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil:
		case withVolumes && ptr.Deref(claim.Spec.VolumeMode, "") != corev1.PersistentVolumeBlock:
			manifest.Volumes, carried = append(manifest.Volumes, origin), append(carried, &claim)
		default:
			manifest.LeftOut = append(manifest.LeftOut, origin)
		}
	}
	return manifest, carried, nil
}

func (s Snapshots) writeContent(ctx context.Context, tenant *v1alpha1.Tenant, carried []*corev1.PersistentVolumeClaim, file *archive.SnapshotWriter) error {
	err := s.edited(s.exportData(ctx, tenant), revokeToken)(func(key string, value []byte) error {
		if key == recordKey {
			return nil
		}
		return file.Object(key, value)
	})
	if err != nil {
		return err
	}
	copier := s.copier(tenant)
	if len(carried) > 0 {
		if err := copier.Tidy(ctx); err != nil {
			return err
		}
	}
	for _, claim := range carried {
		if err := copier.Read(ctx, claim, file.Volume); err != nil {
			return fmt.Errorf("reading the volume of %s: %w", translate.Origin(claim), err)
		}
	}
	live, err := s.source(ctx, tenant.Name)
	if err == nil && (live.UID != tenant.UID || live.Annotations[editionAnnotation] != tenant.Annotations[editionAnnotation]) {
		return fmt.Errorf("tenant %q was restored or recreated while it was being copied; run the command again", tenant.Name)
	}
	return err
}

func (s Snapshots) source(ctx context.Context, name string) (*v1alpha1.Tenant, error) {
	tenant, err := s.getTenantByName(ctx, name)
	if err != nil {
		return nil, err
	}
	switch stored, err := readRecord(ctx, s.Store.Space(tenant.UID)); {
	case err != nil:
		return nil, err
	case tenant.Spec.Mode == v1alpha1.ModeGateway:
		return nil, errGateway()
	case stored == nil || stored.isOutdated(tenant) || tenant.Status.HostNamespace == "" || isDoomed(tenant) || isRestoring(tenant):
		return nil, fmt.Errorf("tenant %q has no data to copy now; see 'sublet describe %[1]s'", name)
	}
	return tenant, nil
}

func errGateway() error {
	return errors.New("a Gateway tenant's objects are the host's, so snapshots are only for Virtual and Dedicated tenants")
}

// revokeToken leaves a ServiceAccount's lasting token for the cluster's own controller to fill in.
func revokeToken(object client.Object) controlplane.Verdict {
	secret, ok := object.(*corev1.Secret)
	if !ok || secret.Type != corev1.SecretTypeServiceAccountToken {
		return controlplane.Unchanged
	}
	delete(secret.Data, corev1.ServiceAccountTokenKey)
	delete(secret.Data, corev1.ServiceAccountRootCAKey)
	secret.Immutable = nil
	return controlplane.Changed
}

// Clone is Take and Unpack. The spec is the admin's own, so it is kept.
func (s Snapshots) Clone(ctx context.Context, from string, takeOptions TakeOptions, options UnpackOptions, tell func(string)) error {
	if from == options.Name {
		return errors.New("a tenant cannot be cloned onto itself")
	}
	if _, err := s.source(ctx, from); err != nil {
		return err
	}
	var taking sync.WaitGroup
	defer taking.Wait() // Its helper is gone by then.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	in, out := io.Pipe()
	defer in.Close()
	taking.Go(func() { _ = out.CloseWithError(s.Take(ctx, from, takeOptions, out)) })
	options.ownSpec = true
	return s.Unpack(ctx, in, options, tell)
}
