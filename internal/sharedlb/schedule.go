package sharedlb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// firstPicked keeps picked numbers clear of those that claims are likely to ask for.
const firstPicked = 10000

// placement is one decision. It does no I/O.
type placement struct {
	claim *claim
	pool  *v1alpha1.LoadBalancerPool
	// balancers are those of all pools.
	balancers []*balancer
	// taken reports whether a Service of this name exists.
	taken func(name string) bool
	// lookup finds another claim, or nil.
	lookup func(ref) *claim
	now    time.Time
}

// refusal is why a claim is not Ready.
type refusal struct{ reason, message string }

func (r *refusal) Error() string { return r.message }

// schedule returns the balancer that the claim is to be on, as it will then be. A claim that is on one never moves.
func (p placement) schedule() (*balancer, error) {
	if err := cmp.Or(p.claim.check(), p.withinPortLimit()); err != nil {
		return nil, &refusal{v1alpha1.ReasonInvalid, err.Error()}
	}
	var best *balancer
	var inPool []*balancer
	for _, b := range p.balancers {
		if b.find(p.claim.ref) != nil {
			return p.stay(b)
		}
		if b.pool == p.pool.Name {
			inPool = append(inPool, b)
		}
	}
	fresh := &balancer{pool: p.pool.Name, Spec: p.pool.Spec}
	if _, err := p.fit(fresh); err != nil {
		return nil, &refusal{v1alpha1.ReasonInvalid, fmt.Sprintf("no balancer of the pool %s can take it: %v", p.pool.Name, err)}
	}
	slices.SortFunc(inPool, p.better)
	needsCompany := p.claim.Affinity != nil && (!p.claim.matches(p.claim.Affinity) || slices.ContainsFunc(inPool, p.hasCompany))
	why := errors.New("none is there")
	for _, b := range inPool {
		if needsCompany && !p.hasCompany(b) {
			continue
		}
		if best, why = p.fit(b); why == nil {
			return best, nil
		}
	}
	if needsCompany {
		return nil, &refusal{"Affinity", "it must be beside a claim that its affinity selects, and " + why.Error()}
	}
	if limit := int(ptr.Deref(p.pool.Spec.MaxBalancers, 0)); len(inPool) >= limit {
		return nil, &refusal{"PoolFull", fmt.Sprintf("the pool %s has its %d balancers, and none can take it (%v)", p.pool.Name, limit, why)}
	}
	for i := 1; fresh.name == "" || p.taken(fresh.name); i++ {
		fresh.name = fmt.Sprint(p.pool.Name, "-", i)
	}
	return p.fit(fresh)
}

func (p placement) stay(b *balancer) (*balancer, error) {
	err := fmt.Errorf("it is in the pool %s", b.pool)
	if b.pool == p.pool.Name {
		b, err = p.fit(b)
	}
	if err != nil {
		return nil, &refusal{"Conflict", "a claim never moves, so its ports are as before the change: " + err.Error()}
	}
	return b, nil
}

// better orders balancers by score.
func (p placement) better(a, b *balancer) int {
	fuller := cmp.Compare(b.load(), a.load())
	if p.pool.Spec.Strategy == v1alpha1.StrategySpread {
		fuller = -fuller
	}
	return cmp.Or(fuller, cmp.Compare(a.name, b.name))
}

func (p placement) withinPortLimit() error {
	held, own := 0, 0
	for _, b := range p.balancers {
		for _, a := range b.Claims {
			if a.ref == p.claim.ref {
				own = len(a.Ports)
			} else if p.claim.sharesLimitWith(a.Namespace) {
				held += len(a.Ports)
			}
		}
	}
	if wanted := len(p.claim.Ports); wanted > own && held+wanted > p.claim.maxPorts() {
		return fmt.Errorf("the host's admin allows %d ports on shared load balancers, and %d are in use", p.claim.maxPorts(), held+own)
	}
	return nil
}

// neighbours are the claims of the same namespace on a balancer.
func (p placement) neighbours(b *balancer) (claims []*claim) {
	for _, a := range b.Claims {
		if a.Namespace == p.claim.Namespace && a.ref != p.claim.ref {
			if other := p.lookup(a.ref); other != nil {
				claims = append(claims, other)
			}
		}
	}
	return claims
}

func (p placement) hasCompany(b *balancer) bool {
	return slices.ContainsFunc(p.neighbours(b), func(other *claim) bool { return other.matches(p.claim.Affinity) })
}

// fit returns b with the claim on it, or why it cannot be. As with pods, affinities count only when a claim is placed.
func (p placement) fit(b *balancer) (*balancer, error) {
	c, last := p.claim, ptr.Deref(b.find(p.claim.ref), allocation{})
	others := len(b.Claims) - min(len(last.Ports), 1)
	switch {
	case c.Weight > last.Weight && b.load()-last.Weight+c.Weight > p.pool.Spec.Capacity:
		return nil, fmt.Errorf("a weight of %d is past the capacity that is left", c.Weight)
	case others > 0 && (b.SessionAffinity != c.SessionAffinity || !slices.Equal(b.SourceRanges, c.SourceRanges)):
		return nil, errors.New("the balancer's other claims have another session affinity, or other source ranges")
	case last.UID == "" && slices.ContainsFunc(p.neighbours(b), func(other *claim) bool { return other.matches(c.AntiAffinity) || c.matches(other.AntiAffinity) }):
		return nil, errors.New("an anti-affinity keeps it from a claim there")
	}
	ports, err := p.number(b, last.Ports)
	if err != nil {
		return nil, err
	}
	next := allocation{ref: c.ref, UID: c.object.GetUID(), Weight: c.Weight, Ports: ports, Since: last.Since}
	if last.UID == next.UID && last.Weight == next.Weight && slices.Equal(last.Ports, ports) && b.SessionAffinity == c.SessionAffinity && slices.Equal(b.SourceRanges, c.SourceRanges) {
		return b, nil
	}
	next.Since = metav1.NewTime(p.now).Rfc3339Copy()
	b = b.with(c.ref, &next, p.now)
	b.SessionAffinity, b.SourceRanges = c.SessionAffinity, c.SourceRanges
	return b, withinProviderLimits(b, ports)
}

// number gives each port a number. One is a claim's whatever the protocol: some providers cannot split it.
func (p placement) number(b *balancer, last []v1alpha1.SharedPort) ([]v1alpha1.SharedPort, error) {
	span := b.Spec.Ports
	taken := sets.New(providerOf(b.Spec.Provider).placeholders(span)...)
	for _, a := range b.Claims {
		for _, port := range a.Ports {
			if a.ref != p.claim.ref {
				taken.Insert(port.Port)
			}
		}
	}
	for _, r := range b.Resting {
		if r.Namespace != p.claim.Namespace && p.now.Before(r.Until.Time) {
			taken.Insert(r.Port)
		}
	}
	ports, asked := slices.Clone(p.claim.Ports), sets.New[int32]()
	for _, port := range ports {
		switch asked.Insert(port.Port); {
		case port.Port == 0:
		case port.Port < span.From || port.Port > span.To:
			return nil, fmt.Errorf("the port %d is outside %d to %d", port.Port, span.From, span.To)
		case taken.Has(port.Port):
			return nil, fmt.Errorf("the port %d is taken", port.Port)
		}
	}
	taken = taken.Union(asked)
	picked := map[string]int32{}
	for _, port := range ports {
		for _, old := range last {
			if key := portKey(port); port.Port == 0 && picked[key] == 0 && portKey(old) == key && !taken.Has(old.Port) {
				picked[key] = old.Port
				taken.Insert(old.Port)
			}
		}
	}
	for i, port := range ports {
		if key := portKey(port); port.Port == 0 {
			if picked[key] = cmp.Or(picked[key], lowestFree(span, taken)); picked[key] == 0 {
				return nil, fmt.Errorf("every port from %d to %d is taken", span.From, span.To)
			}
			ports[i].Port = picked[key]
			taken.Insert(picked[key])
		}
	}
	return ports, nil
}

func lowestFree(span v1alpha1.PortRange, taken sets.Set[int32]) int32 {
	start, size := span.From, span.To-span.From+1
	if span.From < firstPicked && firstPicked < span.To {
		start = firstPicked
	}
	for i := range size {
		if number := span.From + (start-span.From+i)%size; !taken.Has(number) {
			return number
		}
	}
	return 0
}

// maxPorts keeps a balancer's record within an annotation.
const maxPorts = 500

func withinProviderLimits(b *balancer, own []v1alpha1.SharedPort) error {
	p, count := providerOf(b.Spec.Provider), 0
	for _, a := range b.Claims {
		count += len(a.Ports)
	}
	switch limit := cmp.Or(p.maxPorts, maxPorts); {
	case count > limit:
		return fmt.Errorf("a balancer has at most %d ports", limit)
	case p.maxRules > 0 && count*len(b.SourceRanges) > p.maxRules:
		return fmt.Errorf("a balancer has at most %d pairs of a port and a source range", p.maxRules)
	case p.udpNeeds != "" && b.Spec.Annotations[p.udpNeeds] == "" && slices.Contains(b.protocols(), corev1.ProtocolUDP):
		return fmt.Errorf("for UDP, the pool needs the annotation %s", p.udpNeeds)
	case (b.Spec.SingleProtocol || p.singleProtocol) && len(b.protocols()) > 1:
		return errors.New("a balancer has either TCP or UDP")
	}
	for _, port := range own {
		if p.toPods && slices.ContainsFunc(own, func(other v1alpha1.SharedPort) bool {
			return other.Port == port.Port && other.TargetPort != port.TargetPort
		}) {
			return fmt.Errorf("TCP and UDP on the port %d must have one targetPort", port.Port)
		}
	}
	return nil
}
