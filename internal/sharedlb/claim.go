package sharedlb

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// The kinds of object that can be a claim.
const kindShared, kindService = "SharedLoadBalancer", "Service"

// ref names a claim. Its JSON is a stored format.
type ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// claim is a SharedLoadBalancer, or a Service of the shared class.
type claim struct {
	ref
	v1alpha1.SharedLoadBalancerSpec
	object client.Object
}

// claimOf returns nil for an object that claims nothing.
func claimOf(object client.Object) *claim {
	c := &claim{ref: ref{Namespace: object.GetNamespace(), Name: object.GetName()}, object: object}
	switch object := object.(type) {
	case *v1alpha1.SharedLoadBalancer:
		c.Kind, c.SharedLoadBalancerSpec = kindShared, *object.Spec.DeepCopy()
	case *corev1.Service:
		if object.Spec.Type != corev1.ServiceTypeLoadBalancer || ptr.Deref(object.Spec.LoadBalancerClass, "") != v1alpha1.SharedClass {
			return nil
		}
		c.Kind, c.SharedLoadBalancerSpec = kindService, specOf(object)
	}
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	for i, port := range c.Ports {
		if port.TargetPort == (intstr.IntOrString{}) {
			c.Ports[i].TargetPort = intstr.FromInt32(port.Port)
		}
	}
	for i, text := range c.SourceRanges {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			c.SourceRanges[i] = prefix.Masked().String()
		}
	}
	slices.Sort(c.SourceRanges)
	c.SourceRanges = slices.Compact(c.SourceRanges)
	return c
}

func specOf(service *corev1.Service) v1alpha1.SharedLoadBalancerSpec {
	spec := v1alpha1.SharedLoadBalancerSpec{
		Selector: service.Spec.Selector, Pool: cmp.Or(service.Annotations[v1alpha1.PoolKey], v1alpha1.DefaultPool), Weight: 1,
		SessionAffinity: service.Spec.SessionAffinity, SourceRanges: slices.Clone(service.Spec.LoadBalancerSourceRanges),
		ExternalTrafficPolicy: service.Spec.ExternalTrafficPolicy,
	}
	if older := service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; len(spec.SourceRanges) == 0 && older != "" {
		spec.SourceRanges = strings.Split(older, ",")
	}
	for _, port := range service.Spec.Ports {
		spec.Ports = append(spec.Ports, v1alpha1.SharedPort{Name: port.Name, Port: port.Port, TargetPort: port.TargetPort, Protocol: port.Protocol})
	}
	return spec
}

// portKey is what a picked number is kept by. TCP and UDP with one key get one number.
func portKey(port v1alpha1.SharedPort) string { return cmp.Or(port.Name, port.TargetPort.String()) }

// check finds what would keep a claim off every balancer.
func (c *claim) check() error {
	_, withErr := metav1.LabelSelectorAsSelector(c.Affinity)
	_, apartErr := metav1.LabelSelectorAsSelector(c.AntiAffinity)
	_, selectorErr := labels.ValidatedSelectorFromSet(c.Selector)
	switch err := cmp.Or(withErr, apartErr, selectorErr); {
	case err != nil:
		return err
	case len(c.Selector) == 0:
		return errors.New("it needs a selector: traffic goes only to pods in its own namespace")
	case c.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
		return errors.New("externalTrafficPolicy must be Cluster: with Local, one health check stands for all claims on a balancer, and traffic is dropped")
	}
	for _, text := range c.SourceRanges {
		if _, err := netip.ParsePrefix(text); err != nil {
			return fmt.Errorf("the source range %q is not a CIDR, such as 10.1.0.0/16", text)
		}
	}
	for i, port := range c.Ports {
		problems := validation.IsValidPortNum(port.TargetPort.IntValue())
		if port.TargetPort.Type == intstr.String {
			problems = validation.IsValidPortName(port.TargetPort.StrVal)
		}
		twin := func(other v1alpha1.SharedPort) bool {
			return other.Protocol == port.Protocol && other.Port == port.Port && (port.Port != 0 || portKey(other) == portKey(port))
		}
		switch {
		case port.Protocol == corev1.ProtocolSCTP:
			return errors.New("only TCP and UDP can be shared")
		case len(problems) > 0:
			return fmt.Errorf("the targetPort %s %s", port.TargetPort.String(), problems[0])
		case slices.ContainsFunc(c.Ports[:i], twin):
			return fmt.Errorf("ports[%d] is a duplicate of an earlier one", i)
		}
	}
	return nil
}

// maxPorts is how many the claim's namespace may hold.
func (c *claim) maxPorts() int {
	limit, err := strconv.Atoi(c.object.GetAnnotations()[v1alpha1.MaxPortsAnnotation])
	if err != nil {
		return math.MaxInt
	}
	return limit
}

func (c *claim) sharesLimitWith(namespace string) bool {
	scope := c.object.GetAnnotations()[v1alpha1.MaxPortsScopeAnnotation]
	return namespace == c.Namespace || scope != "" && strings.HasPrefix(namespace, scope)
}

func (c *claim) matches(selector *metav1.LabelSelector) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(c.object.GetLabels()))
}
