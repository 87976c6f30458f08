package sharedlb

import "github.com/sublet-dev/sublet/api/v1alpha1"

// provider is what one kind of load balancer needs and allows.
type provider struct {
	class string
	// annotations go on every balancer, and the others on those with session affinity.
	annotations, sticky map[string]string
	// udpNeeds is an annotation that the pool must have before a balancer can have a UDP port.
	udpNeeds       string
	singleProtocol bool
	// maxPorts is per balancer, and maxRules that times its source ranges. Zero is no limit.
	maxPorts, maxRules int
	// toPods says that it sends traffic straight to pods, and TCP and UDP on one number to one target.
	toPods bool
	// fixedRange says that it drops all connections when the lowest or highest port changes, or when five or fewer do.
	fixedRange bool
}

func providerOf(name v1alpha1.Provider) provider {
	const aws, ibm = "service.beta.kubernetes.io/aws-load-balancer-", "service.kubernetes.io/ibm-load-balancer-cloud-provider-"
	switch name {
	case "AWS":
		return provider{
			class: "service.k8s.aws/nlb", maxPorts: 50, maxRules: 60, toPods: true,
			annotations: map[string]string{aws + "nlb-target-type": "ip", aws + "scheme": "internet-facing", aws + "enable-tcp-udp-listener": "true"},
			sticky:      map[string]string{aws + "target-group-attributes": "stickiness.enabled=true,stickiness.type=source_ip"},
		}
	case "GKE":
		return provider{class: "networking.gke.io/l4-regional-external", fixedRange: true}
	case "Azure":
		return provider{maxPorts: 250}
	case "IBM":
		return provider{maxPorts: 10, annotations: map[string]string{ibm + "enable-features": "nlb"}, udpNeeds: ibm + "vpc-health-check-udp", singleProtocol: true}
	default:
		return provider{}
	}
}

// placeholders are six ports that span the range, so that no claim changes it.
func (p provider) placeholders(ports v1alpha1.PortRange) (numbers []int32) {
	if !p.fixedRange {
		return nil
	}
	for number := max(ports.To-4, ports.From+1); number <= ports.To; number++ {
		numbers = append(numbers, number)
	}
	return append([]int32{ports.From}, numbers...)
}
