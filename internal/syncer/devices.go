package syncer

import (
	"context"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/sublet-dev/sublet/internal/translate"
)

// addDevices syncs resource claims and their templates. Their specs cannot change.
func (t *Tenant) addDevices() {
	check := func(ctx context.Context, spec *resourcev1.ResourceClaimSpec) error {
		return refusal(translate.CheckDevices(spec, func(class string) bool { return t.classes.device.allows(ctx, class) }))
	}
	informers := t.informers.Resource().V1()
	addNeeded(t, translate.KindResourceClaim, informers.ResourceClaims().Informer(),
		func(ctx context.Context, claim *resourcev1.ResourceClaim) (*resourcev1.ResourceClaim, error) {
			return &resourcev1.ResourceClaim{ObjectMeta: t.translator().Meta(claim), Spec: claim.Spec}, check(ctx, &claim.Spec)
		}, func(_, _ *resourcev1.ResourceClaim) {})
	addNeeded(t, translate.KindResourceClaimTemplate, informers.ResourceClaimTemplates().Informer(),
		func(ctx context.Context, template *resourcev1.ResourceClaimTemplate) (*resourcev1.ResourceClaimTemplate, error) {
			spec := resourcev1.ResourceClaimTemplateSpec{Spec: template.Spec.Spec}
			return &resourcev1.ResourceClaimTemplate{ObjectMeta: t.translator().Meta(template), Spec: spec}, check(ctx, &spec.Spec)
		}, func(_, _ *resourcev1.ResourceClaimTemplate) {})
}
