package sharedlb

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// recordKey is the annotation with a balancer's record, which so changes in the same write as its ports.
	recordKey = "sublet.dev/claims"
	// rest is how long a freed number is kept from other namespaces, whose pods would get the last holder's clients.
	rest = 5 * time.Minute
)

// balancer is a shared Service's record. Its JSON is a stored format. It is never changed in place.
type balancer struct {
	name, pool string

	// Spec is the pool's, so that the balancer outlives it.
	Spec   v1alpha1.LoadBalancerPoolSpec `json:"spec"`
	Claims []allocation                  `json:"claims"`
	// These are those of all its claims.
	SessionAffinity corev1.ServiceAffinity `json:"sessionAffinity,omitempty"`
	SourceRanges    []string               `json:"sourceRanges,omitempty"`
	Resting         []resting              `json:"resting,omitempty"`
	// Changed is when a claim last came or went.
	Changed metav1.Time `json:"changed"`
}

type allocation struct {
	ref
	UID    types.UID `json:"uid"`
	Weight int32     `json:"weight"`
	// Ports all have numbers.
	Ports []v1alpha1.SharedPort `json:"ports"`
	// Since is when its numbers last changed.
	Since metav1.Time `json:"since"`
}

type resting struct {
	Port      int32       `json:"port"`
	Namespace string      `json:"namespace"`
	Until     metav1.Time `json:"until"`
}

func (b *balancer) find(claim ref) *allocation {
	if i := slices.IndexFunc(b.Claims, func(a allocation) bool { return a.ref == claim }); i >= 0 {
		return &b.Claims[i]
	}
	return nil
}

func (b *balancer) load() (weight int32) {
	for _, a := range b.Claims {
		weight += a.Weight
	}
	return weight
}

func (a *allocation) holds(number int32) bool {
	return a != nil && slices.ContainsFunc(a.Ports, func(port v1alpha1.SharedPort) bool { return port.Port == number })
}

// with returns the balancer with a claim's allocation replaced, or for nil taken away.
func (b balancer) with(claim ref, next *allocation, now time.Time) *balancer {
	last := b.find(claim)
	b.Resting = slices.DeleteFunc(slices.Clone(b.Resting), func(r resting) bool { return !now.Before(r.Until.Time) || next.holds(r.Port) })
	b.Claims, b.Changed = slices.Clone(b.Claims), metav1.NewTime(now).Rfc3339Copy()
	for _, port := range ptr.Deref(last, allocation{}).Ports {
		if !next.holds(port.Port) && !slices.ContainsFunc(b.Resting, func(r resting) bool { return r.Port == port.Port }) {
			b.Resting = append(b.Resting, resting{port.Port, claim.Namespace, metav1.NewTime(now.Add(rest)).Rfc3339Copy()})
		}
	}
	b.Resting = b.Resting[max(0, len(b.Resting)-maxResting):]
	switch {
	case next == nil:
		b.Claims = slices.DeleteFunc(b.Claims, func(a allocation) bool { return a.ref == claim })
	case last == nil:
		b.Claims = append(b.Claims, *next)
	default:
		*b.find(claim) = *next
	}
	return &b
}

// maxResting keeps a claim that is edited again and again from filling the record.
const maxResting = 500

// portName ties a Service's port to one claim's slices.
func portName(claim types.UID, port v1alpha1.SharedPort) string {
	return strings.ToLower(fmt.Sprintf("%s-%s-%d", claim, port.Protocol, port.Port))
}

func readBalancer(service *corev1.Service) (*balancer, error) {
	b := &balancer{name: service.Name, pool: service.Labels[v1alpha1.PoolKey]}
	if err := json.Unmarshal([]byte(service.Annotations[recordKey]), b); err != nil {
		return nil, fmt.Errorf("reading the annotation %s of the Service %s: %w", recordKey, service.Name, err)
	}
	return b, nil
}

func (b *balancer) annotations() map[string]string {
	p := providerOf(b.Spec.Provider)
	all := labels.Merge(nil, p.annotations)
	if b.SessionAffinity == corev1.ServiceAffinityClientIP {
		maps.Copy(all, p.sticky)
	}
	return labels.Merge(all, b.Spec.Annotations)
}

func (b *balancer) protocols() []corev1.Protocol {
	used := sets.New[corev1.Protocol]()
	for _, a := range b.Claims {
		for _, port := range a.Ports {
			used.Insert(port.Protocol)
		}
	}
	return sets.List(used)
}

func (b *balancer) ports() (ports []corev1.ServicePort) {
	numbers, protocols := providerOf(b.Spec.Provider).placeholders(b.Spec.Ports), []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP}
	if b.Spec.SingleProtocol || len(numbers) == 0 {
		protocols = append(b.protocols(), corev1.ProtocolTCP)[:1]
	}
	if len(b.Claims)+len(numbers) == 0 {
		numbers = []int32{b.Spec.Ports.To} // A Service must have a port.
	}
	add := func(holder types.UID, port v1alpha1.SharedPort) {
		ports = append(ports, corev1.ServicePort{Name: portName(holder, port), Protocol: port.Protocol, Port: port.Port, TargetPort: port.TargetPort})
	}
	for _, protocol := range protocols {
		for _, number := range numbers {
			add("placeholder", v1alpha1.SharedPort{Protocol: protocol, Port: number, TargetPort: intstr.FromInt32(number)})
		}
	}
	for _, a := range b.Claims {
		for _, port := range a.Ports {
			add(a.UID, port)
		}
	}
	return ports
}

// service is the balancer's Service, given the one that it has, or nil. Node ports stay as they are.
func (b *balancer) service(have *corev1.Service) (*corev1.Service, error) {
	p := providerOf(b.Spec.Provider)
	service := have.DeepCopy()
	if service == nil {
		service = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, Name: b.name, Labels: map[string]string{v1alpha1.PoolKey: b.pool}}}
		service.Spec.AllocateLoadBalancerNodePorts = new(!p.toPods)
		if class := cmp.Or(b.Spec.LoadBalancerClass, p.class); class != "" {
			service.Spec.LoadBalancerClass = &class
		}
	} else if last, err := readBalancer(have); err == nil {
		for key := range last.annotations() {
			delete(service.Annotations, key)
		}
	}
	record, err := json.Marshal(b)
	service.Annotations = labels.Merge(service.Annotations, b.annotations())
	service.Annotations[recordKey] = string(record)

	spec, before := &service.Spec, service.Spec.Ports
	spec.Type, spec.ExternalTrafficPolicy, spec.Selector = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyCluster, nil
	spec.SessionAffinity, spec.LoadBalancerSourceRanges, spec.Ports = cmp.Or(b.SessionAffinity, corev1.ServiceAffinityNone), b.SourceRanges, b.ports()
	for i, port := range spec.Ports {
		if j := slices.IndexFunc(before, func(old corev1.ServicePort) bool { return old.Name == port.Name }); j >= 0 {
			spec.Ports[i].NodePort = before[j].NodePort
		}
	}
	return service, err
}
