package sharedlb

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// world is a pool, and the claims that have come and gone in it.
type world struct {
	*rand.Rand
	pool      *v1alpha1.LoadBalancerPool
	balancers map[string]*balancer
	// placed has each claim as it was last accepted.
	placed map[ref]*claim
	now    time.Time
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 1)), balancers: map[string]*balancer{}, placed: map[ref]*claim{}, now: time.Unix(1e9, 0)}
	w.pool = &v1alpha1.LoadBalancerPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Spec: v1alpha1.LoadBalancerPoolSpec{
		Provider: pick[v1alpha1.Provider](w, "Generic", "AWS", "GKE", "Azure", "IBM"), Strategy: pick[v1alpha1.Strategy](w, "Pack", "Spread"),
		Capacity: 2 + w.Int32N(8), MaxBalancers: new(2 + w.Int32N(6)), Ports: v1alpha1.PortRange{From: 100, To: 124}, SingleProtocol: w.IntN(5) == 0,
	}}
	return w
}

// randomClaim has labels and an anti-affinity that follow from its name, since those count only when it is placed.
func (w *world) randomClaim() *claim {
	number := w.IntN(12)
	object := &v1alpha1.SharedLoadBalancer{
		ObjectMeta: metav1.ObjectMeta{Namespace: pick(w, "a", "b"), Name: fmt.Sprint(number), Labels: map[string]string{"group": fmt.Sprint(number % 3)}},
		Spec: v1alpha1.SharedLoadBalancerSpec{
			Selector: map[string]string{"a": "b"}, Weight: pick[int32](w, 1, 1, 1, 2, 3),
			SessionAffinity: pick[corev1.ServiceAffinity](w, "None", "None", "None", "ClientIP"), SourceRanges: pick(w, nil, nil, nil, []string{"10.0.0.0/8"}),
		},
	}
	object.UID = types.UID(object.Namespace + object.Name)
	if number < 3 {
		object.Spec.AntiAffinity = &metav1.LabelSelector{MatchLabels: map[string]string{"group": "0"}}
	}
	for range 1 + w.IntN(3) {
		object.Spec.Ports = append(object.Spec.Ports, v1alpha1.SharedPort{
			Port: pick(w, 0, 98+w.Int32N(12)), TargetPort: intstr.FromInt32(1 + w.Int32N(3)), Protocol: pick[corev1.Protocol](w, "TCP", "TCP", "UDP"),
		})
	}
	return claimOf(object)
}

func (w *world) placement(c *claim) placement {
	return placement{
		claim: c, pool: w.pool, balancers: slices.Collect(maps.Values(w.balancers)), now: w.now,
		taken: func(name string) bool { return w.balancers[name] != nil }, lookup: func(name ref) *claim { return w.placed[name] },
	}
}

func (w *world) holder(name ref) *balancer {
	for _, b := range w.balancers {
		if b.find(name) != nil {
			return b
		}
	}
	return nil
}

// broken names a rule that the balancer does not keep.
func (w *world) broken(b *balancer) string {
	p, holders, listeners := providerOf(b.Spec.Provider), map[int32]ref{}, sets.New[string]()
	for _, port := range b.ports() {
		key := fmt.Sprint(port.Port, port.Protocol)
		if listeners.Has(key) || listeners.Has(port.Name) || port.Port < b.Spec.Ports.From || port.Port > b.Spec.Ports.To {
			return "a port is there twice, or out of range"
		}
		listeners.Insert(key, port.Name)
	}
	for _, a := range b.Claims {
		c := w.placed[a.ref]
		for i, port := range a.Ports {
			if holder, held := holders[port.Port]; held && holder != a.ref || c.Ports[i].Port != 0 && c.Ports[i].Port != port.Port {
				return "a number has two holders, or is not the one asked for"
			}
			holders[port.Port] = a.ref
		}
		if c.SessionAffinity != b.SessionAffinity || !slices.Equal(c.SourceRanges, b.SourceRanges) {
			return "a claim has not got its session affinity or its source ranges"
		}
		for _, other := range b.Claims {
			if other.ref != a.ref && other.Namespace == a.Namespace && w.placed[other.ref].matches(c.AntiAffinity) {
				return "an anti-affinity is broken"
			}
		}
	}
	switch {
	case b.load() > w.pool.Spec.Capacity, p.maxPorts > 0 && len(b.ports()) > p.maxPorts, len(w.balancers) > int(*w.pool.Spec.MaxBalancers):
		return "a limit is passed"
	case (b.Spec.SingleProtocol || p.singleProtocol) && len(b.protocols()) > 1:
		return "protocols are mixed"
	}
	return ""
}

// forwarded is what GKE's forwarding rule for a protocol holds: five ports or fewer, or else their range.
func forwarded(b *balancer, protocol corev1.Protocol) []int32 {
	var numbers []int32
	for _, port := range b.ports() {
		if port.Protocol == protocol {
			numbers = append(numbers, port.Port)
		}
	}
	if slices.Sort(numbers); len(numbers) > 5 {
		return []int32{numbers[0], -numbers[len(numbers)-1]}
	}
	return numbers
}

// disturbed names a way in which a change of one claim has touched the others.
func disturbed(before, after *balancer, changed ref) string {
	for _, a := range before.Claims {
		if a.ref == changed {
			continue
		}
		if kept := after.find(a.ref); kept == nil || !slices.Equal(kept.Ports, a.Ports) {
			return "another claim's ports have changed"
		}
		if protocol := a.Ports[0].Protocol; after.Spec.Provider == "GKE" && !slices.Equal(forwarded(before, protocol), forwarded(after, protocol)) {
			return "the forwarding rule has changed"
		}
	}
	return ""
}

func TestTheSchedulerKeepsItsRules(t *testing.T) {
	var accepted, refused int
	for seed := range uint64(200) {
		w := newWorld(seed)
		freed := map[string]resting{}
		for step := range 150 {
			w.now = w.now.Add(pick(w, time.Second, time.Minute))
			c := w.randomClaim()
			held := w.holder(c.ref)
			must := func(broken string) {
				if broken != "" {
					t.Fatalf("seed %d, step %d, claim %+v: %s", seed, step, c, broken)
				}
			}
			if held != nil && w.IntN(2) == 0 {
				for _, port := range held.find(c.ref).Ports {
					freed[fmt.Sprint(held.name, port.Port)] = resting{Namespace: c.Namespace, Until: metav1.NewTime(w.now.Add(rest))}
				}
				w.balancers[held.name] = held.with(c.ref, nil, w.now)
				delete(w.placed, c.ref)
				must(disturbed(held, w.balancers[held.name], c.ref) + w.broken(w.balancers[held.name]))
				continue
			}
			p := w.placement(c)
			next, err := p.schedule()
			if err != nil {
				refused++
				continue
			}
			accepted++
			before := w.balancers[next.name]
			for _, other := range w.balancers {
				_, unfit := p.fit(other)
				if held == nil && unfit == nil && (before == nil || (other.load()-before.load())*map[v1alpha1.Strategy]int32{"Pack": 1, "Spread": -1}[w.pool.Spec.Strategy] > 0) {
					must("a better balancer had room")
				}
			}
			for _, port := range next.find(c.ref).Ports {
				if last := freed[fmt.Sprint(next.name, port.Port)]; last.Namespace != c.Namespace && w.now.Before(last.Until.Time) {
					must("a port has not rested")
				}
			}
			if held != nil && next.name != held.name {
				must("it has moved")
			}
			w.balancers[next.name], w.placed[c.ref] = next, c
			must(disturbed(cmp.Or(before, &balancer{}), next, c.ref) + w.broken(next))

			// It stays as it is, also once the record has been stored and read.
			service, err := next.service(nil)
			if err == nil {
				w.balancers[next.name], err = readBalancer(service)
			}
			if again, againErr := w.placement(c).schedule(); err != nil || again != w.balancers[next.name] {
				must(fmt.Sprint("it does not stay: ", err, againErr))
			}
		}
	}
	if accepted < 5000 || refused < 5000 {
		t.Errorf("%d were accepted and %d refused, which tests too little", accepted, refused)
	}
}

// A balancer's record is a stored format.
func TestRecordsArePinned(t *testing.T) {
	const record = `{"spec":{"provider":"AWS","ports":{"from":1,"to":65535}},"claims":[{"kind":"Service","namespace":"a","name":"db","uid":"u","weight":1,` +
		`"ports":[{"port":53,"targetPort":5353,"protocol":"UDP"}],"since":"2027-01-01T00:00:00Z"}],"sessionAffinity":"ClientIP","sourceRanges":["10.0.0.0/8"],` +
		`"resting":[{"port":80,"namespace":"b","until":"2027-01-01T00:05:00Z"}],"changed":"2027-01-01T00:00:00Z"}`
	b, err := readBalancer(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"sublet.dev/claims": record}}})
	if err != nil {
		t.Fatal(err)
	}
	service, err := b.service(nil)
	if err != nil || service.Annotations[recordKey] != record || service.Spec.Ports[0].Name != "u-udp-53" || *service.Spec.LoadBalancerClass != "service.k8s.aws/nlb" ||
		!strings.Contains(service.Annotations["service.beta.kubernetes.io/aws-load-balancer-target-group-attributes"], "source_ip") {
		t.Errorf("got %v, %v", service, err)
	}
}
