package integration

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/url"
	"path/filepath"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/server"
	"github.com/sublet-dev/sublet/internal/store"
	. "github.com/sublet-dev/sublet/test/harness"
)

// replica is a server beside a world's own, on the same external store.
func (w *world) replica(name, endpoint string) *world {
	other := &world{Cluster: w.Cluster, dir: w.dir, host: w.host, address: "127.0.0.1:0", clock: w.clock}
	other.configure = func(config *server.Config) {
		config.Store.Endpoints, config.Replica, config.Endpoint = []string{endpoint}, name, "https://"+w.address
		config.Backups = server.NewDefaultSchedule(config.Dir)
	}
	return other
}

// TestReplicas is serial, since a replica that is starved gives up its tenants.
func TestReplicas(t *testing.T) {
	w, step := ownWorld(t), Steps(t)
	port, err := FreePort("127.0.0.1")
	Must(t, err)
	config := store.EtcdConfig(t.TempDir())
	config.ListenClientUrls = []url.URL{{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", port)}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	etcd, err := store.StartEtcd(t.Context(), config)
	Must(t, err)
	defer etcd.Close()
	Must(t, w.stop())
	first, second := w.replica("first", config.ListenClientUrls[0].String()), w.replica("second", config.ListenClientUrls[0].String())
	first.address = w.address
	Must(t, first.serve("first"))
	defer func() { Must(t, first.stop()) }()

	// These names fall to both replicas.
	var tenants []*Tenant
	for _, name := range []string{"a", "f"} {
		w.Put(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: %s}}", name)
		tenant := w.Tenant(t, name)
		tenant.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: of-%s}}", name)
		tenants = append(tenants, tenant)
	}
	holders := func() sets.Set[string] {
		leases, found := &coordinationv1.LeaseList{}, sets.New[string]()
		Must(t, w.List(t.Context(), leases, client.HasLabels{v1alpha1.TenantLabel}))
		for _, lease := range leases.Items {
			found.Insert(*lease.Spec.HolderIdentity)
		}
		return found
	}
	through := func(replica *world, tenant *Tenant) *Cluster {
		return tenant.As(t, func(config *rest.Config) { config.Host = "https://" + replica.address })
	}
	answer := func(t *testing.T, replicas ...*world) {
		for _, tenant := range tenants {
			for _, replica := range replicas {
				Await[corev1.Secret](t, through(replica, tenant), "of-"+tenant.Name, nil)
			}
		}
	}

	Must(t, second.serve("second"))
	defer func() { Must(t, second.stop()) }()
	step("each takes a share, and answers for all", func(t *testing.T) {
		Eventually(t, func() error { return Same(holders().Len(), 2) })
		answer(t, first, second)
	})
	step("each keeps backups on its own volume", func(t *testing.T) {
		for _, name := range []string{"first", "second"} {
			Eventually(t, func() error { return Same(len(listBackups(t, filepath.Join(w.dir, name, "backups"))), 1) })
		}
	})
	step("each follows a rotation of the admin token", func(t *testing.T) { checkTokenRotation(t, first, second) })
	step("a relay vouches for nobody", func(t *testing.T) {
		for _, replica := range []*world{first, second} {
			for i, tenant := range tenants {
				block, _ := pem.Decode(tenant.Config.CertData)
				forger := through(replica, tenant).As(t, func(config *rest.Config) {
					neighbour := tenants[(i+1)%len(tenants)].Config
					config.CertData, config.KeyData = neighbour.CertData, neighbour.KeyData
				})
				err := forger.Typed.CoreV1().RESTClient().Get().Resource("secrets").SetHeader("Sublet-Relay", front.ServerName(tenant.Name)).
					SetHeader("Sublet-Relay-Certificate", base64.StdEncoding.EncodeToString(block.Bytes)).Do(t.Context()).Error()
				Must(t, Fails(err, apierrors.IsUnauthorized))
			}
		}
	})
	step("a watch from another store's revision is refused", func(t *testing.T) {
		watcher, err := tenants[0].Typed.CoreV1().Secrets("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: "99999999"})
		if err == nil {
			defer watcher.Stop()
			err = apierrors.FromObject((<-watcher.ResultChan()).Object)
		}
		Refused(t, err, "Too large resource version")
	})
	step("one that loses its Lease gives way, and joins again", func(t *testing.T) {
		lost := sets.List(holders())[0]
		Must(t, w.Delete(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, Name: lost}}))
		Eventually(t, func() error {
			now := holders()
			return Holds(now.Len() == 2 && !now.Has(lost), "the holders are %v", now)
		})
		answer(t, first, second)
	})
	step("one that stops leaves its tenants to the other", func(t *testing.T) {
		Must(t, first.stop())
		answer(t, second)
	})
}
