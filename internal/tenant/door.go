package tenant

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/clock"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/pki"
)

const (
	// doorWait is how long a request waits for its tenant to start.
	doorWait = 30 * time.Second
	// lastUsedStep is how far status.lastUsed may be behind.
	lastUsedStep = time.Minute
)

// api is a running tenant's, in any mode.
type api interface {
	http.Handler
	Context() context.Context
}

// door takes a tenant's requests whether or not its cluster runs, and knows when a user last called.
type door struct {
	identity pki.Identity
	clock    clock.PassiveClock
	// knock asks for a reconcile.
	knock func()

	mu sync.Mutex
	// cluster is nil while the door is closed. opened is closed when it opens.
	cluster api
	opened  chan struct{}
	asleep  bool
	// paused denies every request while the tenant is stopped for a copy of its volumes.
	paused bool
	// wanted says that a user is waiting for a tenant that is asleep.
	wanted  bool
	ignored []string
	// company is set while the tenant trusts it.
	company authenticator.Token
	// calls counts users' requests in progress.
	calls int
	// lastUsed is zero until a user calls; idleSince also starts anew with the cluster.
	lastUsed, reported, idleSince time.Time
}

func (d *door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if front.FromPod(r.Context()) {
		r = r.WithContext(controlplane.WithPodOrigin(r.Context()))
	}
	var timeout <-chan time.Time
	for {
		cluster, opened, refusal := d.enter(r)
		if cluster != nil {
			cluster.ServeHTTP(w, r)
			return
		}
		if timeout == nil {
			timeout = time.After(doorWait)
		}
		if refusal == nil {
			select {
			case <-opened:
				continue
			case <-r.Context().Done():
				return
			case <-timeout:
				refusal = apierrors.NewServiceUnavailable("the cluster is not running; the host's admin can see why with 'sublet describe'")
			}
		}
		responsewriters.ErrorNegotiated(refusal, clientscheme.Codecs, corev1.SchemeGroupVersion, w, r)
		return
	}
}

// enter returns the cluster, or what to wait on, or why not to.
func (d *door) enter(r *http.Request) (api, <-chan struct{}, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cluster != nil && d.cluster.Context().Err() == nil {
		return d.cluster, nil, nil
	}
	if d.paused {
		return nil, nil, apierrors.NewServiceUnavailable("the cluster is paused while its volumes are copied, and resumes afterwards")
	}
	if d.asleep {
		user, known := d.recognize(r, d.company)
		if !known {
			return nil, nil, apierrors.NewUnauthorized("Unauthorized")
		}
		if !d.isUser(r.Context(), user) {
			return nil, nil, apierrors.NewServiceUnavailable("the cluster is asleep, and this caller does not wake it")
		}
		d.wanted = true
		d.knock()
	}
	if d.opened == nil {
		d.opened = make(chan struct{})
	}
	return nil, d.opened, nil
}

func (d *door) recognize(r *http.Request, company authenticator.Token) (user string, known bool) {
	if user, known = d.identity.Recognize(r, d.clock.Now()); known || company == nil {
		return user, known
	}
	response, known, _ := bearertoken.New(company).AuthenticateRequest(r.Clone(r.Context())) // It takes the token off.
	if !known {
		return "", false
	}
	return response.User.GetName(), true
}

func (d *door) isUser(ctx context.Context, name string) bool {
	return !front.FromPod(ctx) && !slices.Contains(d.ignored, name)
}

// called hears of each authenticated request to the running cluster.
func (d *door) called(ctx context.Context, user string) (ended func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.isUser(ctx, user) {
		return func() {}
	}
	d.touch(+1)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.touch(-1)
	}
}

// attend is called for a cluster that authenticates its callers elsewhere.
func (d *door) attend(r *http.Request) (ended func()) {
	d.mu.Lock()
	company := d.company
	d.mu.Unlock()
	if user, known := d.recognize(r, company); known {
		return d.called(r.Context(), user)
	}
	return func() {}
}

// current is nil while the door is closed.
func (d *door) current() api {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.cluster
}

func (d *door) touch(calls int) {
	d.calls, d.lastUsed = d.calls+calls, d.clock.Now()
	if d.idleSince = d.lastUsed; d.lastUsed.Sub(d.reported) >= lastUsedStep {
		d.reported = d.lastUsed
		d.knock()
	}
}

func (d *door) open(cluster api) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cluster, d.asleep, d.wanted, d.idleSince = cluster, false, false, d.clock.Now()
	d.release()
}

// release has those who are waiting look again.
func (d *door) release() {
	if d.opened != nil {
		close(d.opened)
		d.opened = nil
	}
}

func (d *door) close(asleep bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cluster, d.asleep = nil, asleep
	d.release()
}

// closeIfIdle closes the door once no user has called for the given time, and otherwise returns how long is left.
func (d *door) closeIfIdle(after time.Duration) (left time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.calls > 0 {
		return after
	}
	if left = after - d.clock.Since(d.idleSince); left <= 0 {
		d.cluster, d.asleep = nil, true
	}
	return left
}

// instructDoor tells it whom to heed, and says what has happened there.
func (s *scope) instructDoor() (wanted bool) {
	d := s.instance.door
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ignored, d.company = s.tenant.Spec.Sleep.IgnoredUsers, nil; s.tenant.Spec.Access.OIDC {
		d.company = s.Company
	}
	s.lastUsed = d.reported
	return d.wanted
}
