package tenant

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/translate"
	"github.com/sublet-dev/sublet/internal/volumes"
)

// unpacking is one restore of a snapshot.
type unpacking struct {
	restoreJob
	snapshots Snapshots
	options   UnpackOptions
	file      *archive.SnapshotReader
	tell      func(string)

	// spool holds the objects, which are gone through more than once.
	spool *entrySpool
	relocation
	copier *volumes.Copier
	// copies writes what the syncer would have.
	copies client.Client
}

// Unpack makes a tenant of a snapshot. It changes nothing until it has checked the objects. The caller checks the volumes' data
// first, since the server may have no room for that, and keeps two calls for one name apart. It can be run again after an interruption.
func (s Snapshots) Unpack(ctx context.Context, from io.Reader, options UnpackOptions, tell func(string)) (err error) {
	u := &unpacking{restoreJob: restoreJob{Reconciler: s.Reconciler, state: unpackingAnew, overwrite: true}, snapshots: s, options: options, tell: tell}
	if u.file, err = archive.OpenSnapshot(from); err == nil {
		err = u.scope().runPhases(ctx, []phase{u.chooseTenant, u.checkTenant, u.surveyHost, u.readObjects, u.checkVolumes})
	}
	if u.spool != nil {
		defer u.spool.Close()
	}
	if err != nil {
		return fmt.Errorf("nothing was changed, since %w", err)
	}
	if err := u.run(ctx, u.prepareNamespace, u.clearHost, u.allocateServices, u.storeObjects, u.fillVolumes); err != nil {
		return err
	}
	u.reportOutcome()
	return u.waitUntilResumed(ctx)
}

func (u *unpacking) say(format string, args ...any) { u.tell(fmt.Sprintf(format, args...)) }

// chooseTenant has the host judge the spec, and fill in its defaults.
func (u *unpacking) chooseTenant(ctx context.Context) error {
	o, have := &u.options, &v1alpha1.Tenant{}
	err := u.Live.Get(ctx, client.ObjectKey{Name: o.Name}, have)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if err == nil {
		u.existing, u.state = have, unpackingInPlace
		hasRun := have.Annotations[v1alpha1.RestoringAnnotation] != unpackingAnew
		if hasRun && !o.Overwrite && have.DeletionTimestamp == nil {
			return fmt.Errorf("tenant %q exists; choose another name, or pass --overwrite to replace its objects and volumes", o.Name)
		}
		if err := u.checkTarget(have); err != nil {
			return err
		}
		if hasRun && o.Manifest == nil && !o.TrustSpec && cmp.Or(o.Mode, have.Spec.Mode) == have.Spec.Mode {
			u.tenant = have
			return nil
		}
	}
	if u.desired, err = u.wantedTenant(ctx); err != nil {
		return err
	}
	if u.tenant, err = u.writeTenant(ctx, client.NewDryRunClient(u.Live)); err != nil {
		return fmt.Errorf("the Tenant is rejected: %w", err)
	}
	if fields := leftOut(&u.file.Spec, &u.tenant.Spec); len(fields) > 0 && o.Manifest == nil && !o.TrustSpec && !o.ownSpec {
		u.say("The snapshot's spec also grants or sets: %s. These were left out; pass --trust-spec for them, or -f with a Tenant.", strings.Join(fields, ", "))
	}
	return nil
}

func (u *unpacking) checkTenant(ctx context.Context) error {
	s, namespace := u.scope(), &corev1.Namespace{}
	if err := u.Live.Get(ctx, client.ObjectKey{Name: u.tenant.HostNamespaceName()}, namespace); client.IgnoreNotFound(err) != nil {
		return err
	} else if err == nil && !s.owns(namespace) {
		return fmt.Errorf("the host namespace %q exists; choose another name", namespace.Name)
	}
	if s.isGateway() {
		return errGateway()
	}
	return cmp.Or(s.checkSpec(ctx), checkVersion(&u.file.Manifest, &u.tenant.Spec))
}

// readObjects checks each, holds them to the tenant's limits, and learns what relocating them takes.
func (u *unpacking) readObjects(ctx context.Context) (err error) {
	limits := u.tenant.Spec.Limits
	var objects, crds, marks, size int64
	u.spool, err = u.spoolEntries(func(add func(key string, value []byte) error) error {
		return u.validateEntries(ctx, u.file.Objects, func(object client.Object) error {
			u.note(object)
			return quota.CheckWorkload(object, nil, limits)
		})(func(key string, value []byte) error {
			switch objects, size = objects+1, size+int64(len(value)); {
			case controlplane.IsSeedMark(key, value):
				marks++
			case strings.HasPrefix(key, "meta/"):
				return fmt.Errorf("it has the key %q, which is the server's to write", key)
			case controlplane.IsCRDKey(key):
				crds++
			}
			if objects > int64(limits.Objects) || size > int64(limits.StoredMiB)<<20 || crds > int64(limits.CRDs) {
				return fmt.Errorf("it has more than the tenant's limits of %d objects, %d MiB and %d CRDs; raise spec.limits with -f or --trust-spec", limits.Objects, limits.StoredMiB, limits.CRDs)
			}
			return add(key, value)
		})
	})
	if err == nil && marks != 1 {
		return errors.New("it is damaged: it is not of a cluster that has started")
	}
	if err != nil {
		return err
	}
	return u.checkNewerSnapshots(ctx, u.spool.read)
}

// storeObjects gives the tenant the record that it had, or a new one, and the snapshot's objects as this host needs them.
func (u *unpacking) storeObjects(ctx context.Context) error {
	stored, err := readRecord(ctx, u.Store.Space(u.tenant.UID))
	if err == nil && stored == nil {
		stored = &record{Format: storeFormat, Rotation: u.tenant.Spec.Access.Rotation}
		stored.Identity, err = pki.NewIdentity(u.tenant.Name, u.Clock.Now())
	}
	if err != nil {
		return err
	}
	u.authority = string(stored.Identity.CA.Cert)
	value, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	return u.replaceData(ctx, u.tenant, func(add func(key string, value []byte) error) error {
		if err := add(recordKey, value); err != nil {
			return err
		}
		return u.edited(u.spool.read, u.relocate)(add)
	})
}

func (u *unpacking) fillVolumes(ctx context.Context) error {
	for _, claim := range u.filled {
		host, err := u.copier.Tenant.Claim(claim)
		if err == nil {
			host.Annotations[fillingKey] = u.tenant.Annotations[checkpointAnnotation]
			err = u.copies.Create(ctx, host)
		}
		if err != nil {
			return fmt.Errorf("making the claim %s/%s on the host: %w", claim.Namespace, claim.Name, err)
		}
	}
	placed := u.copier.Place(ctx, u.placeholders(u.copier.Tenant))
	err := u.file.EachVolume(func(volume archive.Volume, files archive.Files) error {
		if u.filled[volume.Claim] == nil {
			return nil // It was deleted while the snapshot was being taken.
		}
		u.say("Filling the volume of %s...", volume)
		if err := u.copier.Write(ctx, volume, files, placed); err != nil {
			return fmt.Errorf("filling the volume of %s: %w", volume, err)
		}
		if volume.InUse {
			u.say("The volume of %s was read while a pod had it.", volume)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// This comes last, so that an interrupted attempt leaves no retained volume.
	for claim := range u.retained {
		if err := u.setRetainPolicy(ctx, claim); err != nil {
			return fmt.Errorf("setting the reclaim policy of the volume of %s: %w", claim, err)
		}
	}
	return nil
}

func (u *unpacking) setRetainPolicy(ctx context.Context, claim archive.Claim) error {
	host := &corev1.PersistentVolumeClaim{}
	if err := u.Live.Get(ctx, client.ObjectKey{Namespace: u.tenant.HostNamespaceName(), Name: translate.Name(claim.Namespace, claim.Name)}, host); err != nil {
		return err
	}
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`))
	return u.Live.Patch(ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: host.Spec.VolumeName}}, patch)
}

func (u *unpacking) reportOutcome() {
	for _, note := range sets.List(u.notes) {
		u.tell(note)
	}
	for _, claim := range u.file.LeftOut {
		if !u.kept.Has(claim) {
			u.say("The claim %s starts empty: its data was left out.", claim)
		}
	}
	for _, sentence := range u.describeRecovery() {
		u.tell(sentence)
	}
}
