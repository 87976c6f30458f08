package tenant

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/batteries"
	"github.com/sublet-dev/sublet/internal/templates"
)

// provisioner serves all tenants.
type provisioner struct {
	schema    templates.Schema
	installer *batteries.Installer
	// secrets watches those that batteries refer to.
	secrets *sources
}

func (r *Reconciler) watchProvisioning(ctx context.Context, mgr manager.Manager, b *builder.Builder) error {
	host, err := dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	secrets := &sources{life: ctx, host: host, scheme: mgr.GetScheme(), watches: map[query]*sourceWatch{}, reconcile: func(tenant string) { r.queue.Add(request(tenant)) }}
	b.Watches(&v1alpha1.Tenant{}, handler.Funcs{DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		secrets.release(e.Object.GetName())
	}})
	schema, err := templates.NewSchema()
	r.provisioner = provisioner{schema, batteries.NewInstaller(r.Live), secrets}
	b.Watches(&v1alpha1.TenantTemplate{}, handler.EnqueueRequestsFromMapFunc(r.tenantsOf))
	return cmp.Or(err, mgr.GetCache().IndexField(ctx, &corev1.Secret{}, exportIndex, exporterOf))
}

// applyTemplate comes first, so that an owner can delete a Tenant that gets no further.
func (s *scope) applyTemplate(ctx context.Context) error {
	return cmp.Or(s.entitleOwner(ctx), s.followTemplate(ctx))
}

// provision comes last. Templates, exports and batteries that fail say so in conditions of their own, and stop nothing else.
func (s *scope) provision(ctx context.Context) error {
	s.export(ctx)
	s.chargeBatteries()
	return s.admitOwner(ctx)
}

func (s *scope) withdrawExports(ctx context.Context) error {
	return cmp.Or(s.pruneExports(ctx, nil), s.dismissOwner(ctx))
}

// note reports a condition that is true unless there is an error.
func (s *scope) note(kind, success string, err error) {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: success}
	if err != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "Failed", brief(err)
		s.recheckIn(foreignRecheck)
	}
	s.conditions = append(s.conditions, condition)
}

// lastCondition is as the Tenant has it, or nil.
func (s *scope) lastCondition(kind string) *metav1.Condition {
	return meta.FindStatusCondition(s.tenant.Status.Conditions, kind)
}

// bindLife has the host delete an object with the Tenant, even if that loses its finalizer.
func (s *scope) bindLife(object client.Object) {
	object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion().String(), Kind: "Tenant", Name: s.tenant.Name, UID: s.tenant.UID}})
}
