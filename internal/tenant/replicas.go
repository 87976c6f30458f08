package tenant

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/replicas"
	"github.com/sublet-dev/sublet/internal/store"
)

// Everywhere runs on every replica, and not only on the leader.
type Everywhere struct{ manager.RunnableFunc }

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (Everywhere) NeedLeaderElection() bool { return false }

// followReplicas has each change of owner lead to a reconcile.
func (r *Reconciler) followReplicas(mgr manager.Manager) error {
	r.elected, r.certificates = mgr.Elected(), utilcache.NewLRUExpireCache(4096)
	r.ports = front.NewPorts(r.life, r.Address, storedPorts{r.Store.Space(portsSpace)})
	changed := func(tenant string) {
		if !r.awaitQueue(r.life) {
			return
		}
		if tenant != "" {
			r.queue.Add(request(tenant))
		} else {
			r.reconcileEvery()
		}
	}
	return errors.Join(r.Replica.OnChange(changed), mgr.Add(manager.RunnableFunc(func(context.Context) error {
		<-r.elected
		changed("")
		return nil
	})))
}

func (r *Reconciler) reconcileEvery() {
	tenants := &v1alpha1.TenantList{}
	_ = r.Client.List(r.life, tenants, client.UnsafeDisableDeepCopy) // It fails only once the server has stopped.
	for _, tenant := range tenants.Items {
		r.queue.Add(request(tenant.Name))
	}
}

// claim reports whether this process is to run a tenant. Gateway tenants go with the leader, since the host calls one webhook for all of them.
func (r *Reconciler) claim(ctx context.Context, tenant *v1alpha1.Tenant) (bool, error) {
	switch {
	case r.Replica == nil:
		return true, nil
	case tenant.Spec.Mode == v1alpha1.ModeGateway:
		return r.Leads(), nil
	}
	return r.Replica.Claim(ctx, tenant, func() { r.stop(tenant.Name) })
}

func (r *Reconciler) replicaName() string {
	if r.Replica == nil {
		return v1alpha1.ServerName
	}
	return r.Replica.Name
}

// Leads reports whether this is the leader, or the only server.
func (r *Reconciler) Leads() bool {
	select {
	case <-r.elected:
		return true
	default:
		return r.Replica == nil
	}
}

// Elsewhere returns a route that leads to whichever replica runs a tenant at the time of each request, or nil if there is no such tenant.
func (r *Reconciler) Elsewhere(name string, link *front.Link) *front.Route {
	find := func() *v1alpha1.Tenant {
		tenant := &v1alpha1.Tenant{}
		if r.Client.Get(r.life, client.ObjectKey{Name: name}, tenant, client.UnsafeDisableDeepCopy) != nil {
			return nil
		}
		return tenant
	}
	found := find()
	if found == nil {
		return nil
	}
	return &front.Route{
		Context:     r.life,
		Certificate: func() (*tls.Certificate, error) { return r.certificateOf(found) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if local := r.Front.Local(name); local != nil {
				local.Handler.ServeHTTP(w, request)
			} else if tenant := find(); tenant == nil {
				http.Error(w, "no such tenant is running", http.StatusServiceUnavailable)
			} else if tenant.Spec.Mode == v1alpha1.ModeGateway {
				link.Relay(w, request, r.Replica.Leader(), name)
			} else {
				link.Relay(w, request, r.Replica.Owner(tenant), name)
			}
		}),
	}
}

// certificateOf reads the record each time, so that it follows a rotation at once.
func (r *Reconciler) certificateOf(tenant *v1alpha1.Tenant) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(r.life, replicas.Deadline)
	defer cancel()
	stored, err := readRecord(ctx, r.Store.Space(tenant.UID))
	if err != nil || stored == nil {
		return nil, cmp.Or(err, fmt.Errorf("the tenant %s has not started", tenant.Name))
	}
	// A revision would not do as the key: a store that is restored uses the same ones again, for other tenants.
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", tenant.Name, tenant.Spec.Network.ClusterDomain, stored.stored.Value))
	serving, known := r.certificates.Get(key)
	if !known {
		serving = r.servingCertificate(tenant, stored)
		r.certificates.Add(key, serving, time.Hour)
	}
	return serving.(*pki.Renewing).TLS()
}

// portsSpace has the owner of each port, for all replicas: a tenant's policies let its pods reach its ports on any of them.
const portsSpace = "ports"

type storedPorts struct{ space *store.Space }

func (p storedPorts) Claim(ctx context.Context, port uint16, owner string) (bool, error) {
	entry, err := p.space.Get(ctx, fmt.Sprint(port))
	if err != nil || entry.Revision != 0 {
		return string(entry.Value) == owner, err
	}
	_, written, err := p.space.Put(ctx, store.Entry{Key: entry.Key, Value: []byte(owner)})
	return written, err
}

func (p storedPorts) Release(ctx context.Context, owner string) error {
	_, err := p.space.Each(ctx, "", 0, func(entry store.Entry) error {
		if string(entry.Value) != owner {
			return nil
		}
		return p.space.Delete(ctx, entry)
	})
	return err
}
