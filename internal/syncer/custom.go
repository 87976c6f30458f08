package syncer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// custom is an object of one of the host's CRDs.
type custom = unstructured.Unstructured

func (k *sharedKind) newMirror() *mirror[*custom] {
	t := k.tenant
	m := copies[*custom]{copyOf: k.copyOf, update: translate.SetBody, pull: k.pull}.mirror(t, k.informer)
	m.tenant, m.empty, m.hostName = t, k.Object, translate.Name
	m.protectData(recovery[*custom]{kind: k.GroupVersionKind().GroupKind(), informer: k.informer})
	want, report := m.want, m.report
	m.want = func(ctx context.Context, name cache.ObjectName, have *custom) (*custom, error) {
		switch isGranted := slices.Contains(t.translator().Spec.HostCRDs, k.CRD.Name); {
		case !isGranted && translate.IsSnapshotCRD(k.CRD.Name):
			return have, nil
		case !isGranted:
			return nil, nil
		case k.api.life.Err() != nil: // Its cache has stopped, and its rule is no longer the one.
			return nil, quiet{k.api.life.Err()}
		default:
			return want(ctx, name, have)
		}
	}
	m.report = func(ctx context.Context, name cache.ObjectName, have *custom, err error) error {
		if k.api.life.Err() != nil {
			return nil //nolint:nilerr // Its successor has the object, or else the server takes the copy back.
		}
		return report(ctx, name, have, err)
	}
	return m
}

// translate is for all but the copy, which may be refused.
func (k *sharedKind) translate(object client.Object) *translate.Custom {
	translated, _ := k.tenant.translator().Custom(k.SharedKind, object.(*custom))
	return translated
}

func (k *sharedKind) references(item any) (keys []string, _ error) {
	if !k.Synced {
		return nil, nil
	}
	object := item.(client.Object)
	translated := k.translate(object)
	for _, need := range translated.Needs {
		keys = append(keys, referenceKey(need.Kind, cache.NewObjectName(object.GetNamespace(), need.Name)))
	}
	for _, made := range translated.Made {
		keys = append(keys, madeKey(made.Kind, translate.MadeName(object.GetNamespace(), made.Name)))
	}
	return keys, nil
}

// check translates an object. Unless it is a dry run, its host names are then the tenant's.
func (k *sharedKind) check(ctx context.Context, object *custom, dryRun bool) (*translate.Custom, error) {
	if k.Fault != "" {
		return nil, refusal(errors.New("the host's admin has to mend the rule for this kind: " + k.Fault))
	}
	translated, err := k.tenant.translator().Custom(k.SharedKind, object)
	if names := translate.CustomHosts(translated.Host); err == nil && len(names) > 0 {
		return translated, k.tenant.warden().ClaimHostNames(ctx, NameClaim{Names: names, DryRun: dryRun, Custom: k.GroupVersionKind()})
	}
	return translated, refusal(err)
}

func (k *sharedKind) admit(ctx context.Context, object *custom, dryRun bool) error {
	translated, err := k.check(ctx, object, true)
	if err != nil {
		return err
	}
	if err := k.tenant.askHost(ctx, object, translated.Host, nil); err != nil || dryRun {
		return err
	}
	_, err = k.check(ctx, object, false) // Only an admitted write reserves hostnames.
	return err
}

func (k *sharedKind) copyOf(ctx context.Context, object, have *custom) (*custom, error) {
	if translate.IsShown(object) {
		return nil, nil
	}
	translated, err := k.check(ctx, object, false)
	// The tenant's own write would have failed, so the admin has taken something back.
	if isOwnRefusal(err) && have != nil && k.Fault == "" && !translate.IsSnapshotCRD(k.CRD.Name) {
		return nil, cmp.Or(deleteCopy(ctx, k.tenant.host.Client, have), err)
	} else if err != nil {
		return nil, err
	}
	if have == nil {
		if err := k.prepare(ctx, object, translated); err != nil {
			return nil, err
		}
	}
	return translated.Against(have), nil
}

// prepare puts on the host what the operator is about to look for.
func (k *sharedKind) prepare(ctx context.Context, object *custom, translated *translate.Custom) (err error) {
	for _, need := range translated.Needs {
		err = errors.Join(err, k.tenant.needs[need.Kind].sync(ctx, cache.NewObjectName(object.GetNamespace(), need.Name)))
	}
	for _, made := range translated.Made {
		if made.Seed {
			err = errors.Join(err, k.tenant.seedMade(ctx, translated, made, object.GetNamespace()))
		}
	}
	return err
}

// pull brings back what the operator has made before the status that tells of it.
func (k *sharedKind) pull(ctx context.Context, object, host *custom) error {
	translated := k.translate(object)
	for _, made := range translated.Made {
		if err := k.tenant.pullMade(ctx, translated, made, host); err != nil {
			if isRefusal(err) {
				k.tenant.warn(ctx, object, "NotCopied", err.Error())
			}
			return err
		}
	}
	return k.setStatus(ctx, object, translated.Status(host))
}

func (k *sharedKind) setStatus(ctx context.Context, object *custom, status translate.JSON) (err error) {
	if equality.Semantic.DeepEqual(object.Object["status"], status) {
		return nil
	}
	object = object.DeepCopy()
	object.Object["status"] = status
	objects := k.tenant.dynamic().Resource(k.Resource()).Namespace(object.GetNamespace())
	if k.HasStatus() {
		_, err = objects.UpdateStatus(ctx, object, metav1.UpdateOptions{})
	} else {
		_, err = objects.Update(ctx, object, metav1.UpdateOptions{})
	}
	return err
}
