package syncer

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// pendingFor is how long a claim waits for its object to show on the host.
const pendingFor = 30 * time.Second

// hostNames gives each host name to the first host namespace that uses it, be it a tenant's or not.
type hostNames struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	used    map[hostnameUser]use
	pending map[nameIn]time.Time
}

// hostnameUser has a Go type, because a kind can be watched both as a typed and as an unstructured object.
type hostnameUser struct {
	uid    types.UID
	goType reflect.Type
}

type use struct {
	namespace string
	names     []string
}

type nameIn struct{ namespace, name string }

func newHostNames(clock clock.PassiveClock) *hostNames {
	return &hostNames{clock: clock, used: map[hostnameUser]use{}, pending: map[nameIn]time.Time{}}
}

// record notes the names that a host object now uses.
func (h *hostNames) record(host client.Object, namespace string, names []string) {
	object := hostnameUser{host.GetUID(), reflect.TypeOf(host)}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range slices.Concat(names, h.used[object].names) {
		delete(h.pending, nameIn{namespace, name})
	}
	if h.used[object] = (use{namespace, names}); len(names) == 0 {
		delete(h.used, object)
	}
}

// owns reports whether host objects of namespace already use all of names.
func (h *hostNames) owns(namespace string, names []string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	missing := sets.New(names...).Delete("")
	for _, use := range h.used {
		if use.namespace == namespace {
			missing.Delete(use.names...)
		}
	}
	return missing.Len() == 0
}

// check refuses names that overlap another namespace's. With claim, it keeps them for this one.
func (h *hostNames) check(namespace string, names []string, claim bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.pending, func(_ nameIn, since time.Time) bool { return h.clock.Since(since) > pendingFor })
	taken := slices.Collect(maps.Keys(h.pending))
	for _, use := range h.used {
		for _, name := range use.names {
			taken = append(taken, nameIn{use.namespace, name})
		}
	}
	added := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" || slices.Contains(taken, nameIn{namespace, name}) })
	for _, name := range added {
		if slices.ContainsFunc(taken, func(other nameIn) bool {
			return other.namespace != namespace && (translate.Covers(other.name, name) || translate.Covers(name, other.name))
		}) {
			return fmt.Errorf("the host %q is in use outside this cluster", name)
		}
	}
	if claim {
		for _, name := range added {
			h.pending[nameIn{namespace, name}] = h.clock.Now()
		}
	}
	return nil
}
