package tenant

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/batteries"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/pki"
)

const (
	batteriesUser                       = "sublet:batteries"
	firstBatteryRetry, lastBatteryRetry = 250 * time.Millisecond, 5 * time.Minute
	// graceTries may fail while a new cluster's controllers catch up, before that counts.
	graceTries = 3
)

// provisioning lasts as long as a tenant's instance.
type provisioning struct{ charge *charge }

// charge applies one list of batteries in one run of a cluster. It has a goroutine, since charts and webhooks can be slow.
type charge struct {
	batteries []v1alpha1.Battery
	secrets   batteries.Secrets
	ctx       context.Context
	cancel    context.CancelFunc
	done      chan struct{}
	outcome   atomic.Pointer[metav1.Condition]
}

func provisioned(status metav1.ConditionStatus, reason, message string) *metav1.Condition {
	return &metav1.Condition{Type: v1alpha1.ConditionProvisioned, Status: status, Reason: reason, Message: message}
}

// brief fits an error into a condition.
func brief(err error) string {
	return fmt.Sprintf("%.2000s", strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), "\n", "; ")), " "))
}

// chargeBatteries also takes out what a tenant has had, which its condition tells.
func (s *scope) chargeBatteries() {
	p, wanted, last := &s.instance.provisioning, s.tenant.Spec.Batteries, s.lastCondition(v1alpha1.ConditionProvisioned)
	if len(wanted) == 0 && last == nil && p.charge == nil {
		return
	}
	cluster := s.instance.door.current()
	if cluster == nil { // It is asleep, and catches up when it wakes.
		if p.charge != nil {
			p.charge.cancel()
		}
		p.charge = nil
		return
	}
	secrets, err := s.readBatterySecrets(s.instance.life)
	if err != nil {
		s.recheckIn(foreignRecheck)
		s.conditions = append(s.conditions, *provisioned(metav1.ConditionFalse, v1alpha1.ReasonProvisioning, brief(err)))
		return
	}
	// A Dedicated tenant's pod may have come back empty.
	ready := s.lastCondition(v1alpha1.ConditionReady)
	anew := ready != nil && (ready.Reason == v1alpha1.ReasonStarting || ready.Reason == v1alpha1.ReasonRestoring)
	if anew || p.charge == nil || p.charge.ctx.Err() != nil || !equality.Semantic.DeepEqual(p.charge.batteries, wanted) || !equality.Semantic.DeepEqual(p.charge.secrets, secrets) {
		p.charge = s.startCharge(cluster, secrets, p.charge)
	}
	switch outcome := p.charge.outcome.Load(); {
	case outcome != nil:
		s.conditions = append(s.conditions, *outcome)
	case !anew && last != nil && last.ObservedGeneration == s.tenant.Generation: // The last verdict stands through a restart.
		s.conditions = append(s.conditions, *last)
	default:
		s.conditions = append(s.conditions, *provisioned(metav1.ConditionFalse, v1alpha1.ReasonProvisioning, "Applying its batteries."))
	}
}

func (s *scope) startCharge(cluster api, secrets batteries.Secrets, previous *charge) *charge {
	c := &charge{batteries: s.tenant.Spec.Batteries, secrets: secrets, done: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(cluster.Context())
	r, name, ca := s.Reconciler, s.tenant.Name, s.record.Identity.CA
	go func() {
		defer close(c.done)
		if previous != nil {
			previous.cancel()
			<-previous.done
		}
		for try, pause := 1, firstBatteryRetry; ; try, pause = try+1, min(2*pause, lastBatteryRetry) {
			err := r.applyBatteries(c.ctx, name, ca, cluster, c)
			switch {
			case c.ctx.Err() != nil:
				return
			case err == nil && len(c.batteries) == 0:
				c.outcome.Store(provisioned("", "", ""))
			case err == nil:
				c.outcome.Store(provisioned(metav1.ConditionTrue, v1alpha1.ConditionProvisioned, "Its batteries are applied."))
			case try < graceTries:
				c.outcome.Store(provisioned(metav1.ConditionFalse, v1alpha1.ReasonProvisioning, brief(err)))
			default:
				c.outcome.Store(provisioned(metav1.ConditionFalse, v1alpha1.ReasonBatteryFailed, brief(err)))
			}
			if r.queue.Add(request(name)); err == nil {
				return
			}
			select {
			case <-time.After(pause):
			case <-c.ctx.Done():
			}
		}
	}()
	return c
}

// applyBatteries goes past the door, so it neither wakes the tenant nor counts as use.
func (r *Reconciler) applyBatteries(ctx context.Context, name string, ca pki.Pair, cluster api, c *charge) error {
	admin, err := ca.Client(batteriesUser, []string{user.SystemPrivilegedGroup}, r.Clock.Now())
	if err != nil {
		return err
	}
	certificates, err := cert.ParseCertsPEM(admin.Cert)
	if err != nil {
		return err
	}
	transport := controlplane.InProcess(func(w http.ResponseWriter, request *http.Request) {
		request.TLS = &tls.ConnectionState{HandshakeComplete: true, PeerCertificates: certificates}
		cluster.ServeHTTP(w, request.WithContext(front.AsPod(request.Context())))
	})
	return r.provisioner.installer.Apply(ctx, &rest.Config{Host: "https://" + front.ServerName(name), Transport: transport}, name, c.batteries, c.secrets)
}
