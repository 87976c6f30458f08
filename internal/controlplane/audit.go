package controlplane

import (
	"cmp"
	"sync/atomic"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// auditPolicy logs each request once it is answered, at the level that the admin has set.
type auditPolicy struct {
	spec *atomic.Pointer[v1alpha1.TenantSpec]
}

func (p auditPolicy) EvaluatePolicyRule(a authorizer.Attributes) audit.RequestAuditConfig {
	level := auditinternal.Level(p.spec.Load().Audit)
	holdsSecret := a.GetResource() == "secrets" || a.GetResource() == "tokenreviews" || a.GetSubresource() == "token"
	if holdsSecret && level.GreaterOrEqual(auditinternal.LevelMetadata) {
		level = auditinternal.LevelMetadata
	}
	return audit.RequestAuditConfig{Level: cmp.Or(level, auditinternal.LevelNone), OmitStages: []auditinternal.Stage{auditinternal.StageRequestReceived}, OmitManagedFields: true}
}
