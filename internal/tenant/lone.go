package tenant

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/batteries"
	"github.com/sublet-dev/sublet/internal/translate"
)

// loneSpace has the one tenant of a pod's store. It is a stored format.
const loneSpace = "tenant"

// Pod describes a process that runs one tenant.
type Pod struct {
	Namespace string
	UID       types.UID
	// Heed hears of the orders before they are carried out.
	Heed func(*Orders) error
}

// Lone reconciles the one tenant of a pod, by its orders. With no shared server, it also does that one's part in its namespace.
type Lone struct {
	*Reconciler
	Pod
	// busy keeps a reconcile from a store that is being replaced.
	busy sync.Mutex
}

// SetupLone adds a reconciler to mgr, whose cache has one namespace. Its tenant runs until ctx ends.
func SetupLone(ctx context.Context, mgr manager.Manager, config Config, pod Pod) (*Lone, error) {
	l := &Lone{Reconciler: newReconciler(ctx, config), Pod: pod}
	l.lone, l.events = true, &events.FakeRecorder{} // There is no Tenant to have any.
	l.pending[""], l.provisioner.installer = true, batteries.NewInstaller(l.Live)
	l.perimeter.current.Store(&[]netip.Prefix{})
	b := builder.ControllerManagedBy(mgr).Named("tenant").WithOptions(controllerOptions()).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			l.queue = queue
			queue.Add(reconcile.Request{})
			return nil
		}))
	for _, part := range []client.Object{&corev1.Secret{}, &corev1.ConfigMap{}, &corev1.Service{}, &networkingv1.NetworkPolicy{}} {
		b = b.Watches(part, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, part client.Object) []reconcile.Request {
			if part.GetLabels()[v1alpha1.ComponentLabel] == "" {
				return nil
			}
			return []reconcile.Request{{}}
		}))
	}
	return l, b.Complete(l)
}

// Reconcile implements reconcile.Reconciler. It takes every request for its one tenant.
func (l *Lone) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	l.busy.Lock()
	defer l.busy.Unlock()
	defer l.tried("")
	// A cache could hand back the orders from before a restore.
	orders, secret, err := ReadOrders(ctx, l.Live, l.Namespace)
	if secret == nil {
		return reconcile.Result{}, err
	}
	s := &scope{Reconciler: l.Reconciler, space: l.Store.Space(loneSpace), subject: secret, orders: orders}
	s.tenant = &v1alpha1.Tenant{Spec: v1alpha1.TenantSpec{HostNamespace: v1alpha1.HostNamespace{Name: l.Namespace}}}
	last, reportErr := s.readReport(ctx, l.Live)
	if reportErr != nil {
		return reconcile.Result{}, reportErr
	}
	s.tenant.Status = last.Status
	if err == nil {
		s.tenant = orders.Tenant.DeepCopy()
		s.tenant.Status = *last.Status.DeepCopy()
		err = s.runPhases(ctx, s.lonePhases(l.Heed))
	} else {
		err = &notReady{v1alpha1.ReasonInvalid, err.Error()}
	}
	return s.conclude(ctx, err, func(ctx context.Context, status *v1alpha1.TenantStatus) error {
		encoded, err := json.Marshal(report{Pod: l.UID, Orders: secret.ResourceVersion, Status: *status})
		if err != nil {
			return err
		}
		marks := labels.Set{v1alpha1.TenantLabel: secret.Labels[v1alpha1.TenantLabel], v1alpha1.ComponentLabel: secret.Labels[v1alpha1.ComponentLabel]}
		_, err = ensureMarked(ctx, s, marks, &corev1.ConfigMap{ObjectMeta: s.named(translate.ControlPlaneName)}, func(holder *corev1.ConfigMap) error {
			holder.Data = map[string]string{reportKey: string(encoded)}
			return nil
		})
		return err
	})
}

func (s *scope) lonePhases(heed func(*Orders) error) []phase {
	first := []phase{s.standStill, s.checkSpec, func(context.Context) error { return heed(s.orders) }, s.reportRollback, s.loadOwnRecord}
	if s.isStandalone() {
		return append(first, s.rotate, s.openPorts, s.ensureHostObjects, s.watchStandaloneNetwork, s.ensureNetworkPolicies, s.saveRecord, s.openDoor, s.decideSleep, s.run, s.reportLostClaims, s.withdrawRevokedGrants, s.ensureKubeconfig,
			func(context.Context) error { s.chargeBatteries(); return nil })
	}
	return append(first, s.obey, s.openPorts, s.saveRecord, s.openDoor, s.run, s.reportLostClaims)
}

// loadOwnRecord lets an ephemeral tenant start anew.
func (s *scope) loadOwnRecord(ctx context.Context) error {
	status := &s.tenant.Status
	if status.HostNamespace = cmp.Or(s.orders.Tenant.Status.HostNamespace, status.HostNamespace); s.tenant.Spec.Dedicated.Storage.Ephemeral {
		status.HostNamespace = ""
	}
	err := s.loadRecord(ctx)
	if state, ok := errors.AsType[*notReady](err); ok {
		state.message = "The volume of the tenant's control plane has no data, so its pods are left as they are. Give it the volume that it had, or restore the tenant with --overwrite."
		if s.isStandalone() {
			state.message = "The cluster's volume has no data, so its pods are left as they are. Give it the volume that it had, or delete this ConfigMap to start anew."
		}
	}
	return err
}

// obey takes what the shared server has decided.
func (s *scope) obey(context.Context) error {
	given := *s.orders.Record
	given.stored = s.record.stored
	s.record, s.asleep = &given, isAsleep(s.tenant)
	s.orders.Settings.Spec = s.tenant.Spec
	s.hostServices, s.sharing = s.orders.Settings.HostServices, s.orders.Settings.Sharing
	return nil
}

// Handler answers the shared server's own calls.
func (l *Lone) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+dataPath, l.serveData)
	mux.HandleFunc("PUT "+dataPath, l.serveData)
	return mux
}
