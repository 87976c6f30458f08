package tenant

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// generationAnnotation has Identity.Generation on the Tenant, where it outlasts a restore of an older record. It is a stored format.
const generationAnnotation = "sublet.dev/credentials-generation"

// rotate changes the record, which is saved before anything goes by it.
func (s *scope) rotate(ctx context.Context) error {
	identity, spec := &s.record.Identity, &s.tenant.Spec
	published, _ := strconv.ParseInt(s.tenant.Annotations[generationAnnotation], 10, 64) // A missing one is 0.
	if cause := s.findRotationCause(published); cause != "" {
		if err := s.revokeCredentials(ctx); err != nil {
			return fmt.Errorf("rotating the credentials: %w", err)
		}
		identity.Generation = max(identity.Generation+1, published)
		s.events.Eventf(s.tenant, nil, corev1.EventTypeNormal, "Rotating", "Rotate", "The tenant's kubeconfigs and ServiceAccount tokens are revoked, because %s.", cause)
	}
	s.record.Rotation, s.record.Owner = max(s.record.Rotation, spec.Access.Rotation), spec.Owner
	if identity.Generation > published && !s.lone {
		if err := s.annotate(ctx, s.tenant.DeepCopy(), generationAnnotation, new(strconv.FormatInt(identity.Generation, 10))); err != nil {
			return fmt.Errorf("setting the annotation %s: %w", generationAnnotation, err)
		}
	}
	now := s.Clock.Now()
	return cmp.Or(identity.CA.Renew(now), identity.FrontProxyCA.Renew(now))
}

// findRotationCause returns "" if the credentials can stay. publishedGeneration is the value of generationAnnotation.
func (s *scope) findRotationCause(publishedGeneration int64) string {
	switch {
	case s.hasFormerOwner():
		return "spec.owner has changed"
	case s.tenant.Spec.Access.Rotation > s.record.Rotation:
		return "spec.access.rotation was raised"
	case publishedGeneration > s.record.Identity.Generation:
		return "its data is from before the last rotation"
	default:
		return ""
	}
}

func (s *scope) hasFormerOwner() bool {
	return s.record.Owner != "" && s.record.Owner != s.tenant.Spec.Owner
}

// revokeCredentials stops the tenant first, so that the old credentials stop working even if a later phase fails.
func (s *scope) revokeCredentials(ctx context.Context) error {
	s.stop(s.tenant.Name)
	if s.hasFormerOwner() { // They must not be able to read the next kubeconfig.
		if err := s.revokeKubeconfigAccess(ctx); err != nil {
			return err
		}
	}
	if err := s.record.Identity.Rotate(s.Clock.Now()); err != nil || !s.isGateway() {
		return err
	}
	return s.revokeHostTokens(ctx)
}

// revokeHostTokens sets RotatedAt so that every token that a Gateway tenant has obtained has an earlier issue time, and no later token has.
// The host writes issue times by its own clock, in whole seconds.
func (s *scope) revokeHostTokens(ctx context.Context) error {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, GenerateName: "clock-"}}
	if err := s.Live.Create(ctx, probe, client.DryRunAll); err != nil {
		return fmt.Errorf("reading the host's time: %w", err)
	}
	s.record.Identity.RotatedAt = probe.CreationTimestamp.Unix() + 1
	select {
	case <-time.After(time.Second):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
