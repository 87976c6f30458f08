package tenant

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	reasonProbing = "Probing"
	probeLabel    = "sublet.dev/probe"
	proberLabel   = "sublet.dev/prober"
	// A pod may start before its policy applies, or before its network works. So it retries until the closed port fails both
	// before and after a connection to the open one. It then reports which of its further arguments it reaches.
	probeScript = translate.ListReachableFunction + `token=$1 server=$2 closed=$3 open=$4
shift 4
send() { echo "$2" | nc -w 2 "$server" "$1"; }
for try in $(seq 20); do
  if ! send "$closed" "$token" && send "$open" ready && ! send "$closed" "$token"; then
    send "$open" "$token $(echo $(list_reachable "$@"))" && exit
  fi
  sleep 1
done`
	probeTimeout = 3 * time.Minute
	// probeLeaks is how many tries must get through for the policy to count as ignored.
	probeLeaks = 15
	// firstProbePods is how many pods must start with their policy applied for a host to count as not late. An image pull can hide the delay from one.
	firstProbePods         = 3
	probeAgain, probeRetry = time.Hour, time.Minute
	kubeletPort            = "10250"
	maxProbeLineBytes      = 1024
)

func unproven(reason, message string) metav1.Condition {
	return metav1.Condition{Type: v1alpha1.ConditionNetworkIsolated, Status: metav1.ConditionUnknown, Reason: reason, Message: message}
}

// watchEnforcement probes periodically whether the host enforces NetworkPolicies. The first probe
// waits for pause only if a stored result lets pods start meanwhile. A probe that fails leaves the last result in force.
func (r *Reconciler) watchEnforcement(ctx context.Context, pause time.Duration) error {
	if r.Address.IsLoopback() {
		r.enforcement.Store(new(unproven("Simulated", "Pods on the embedded host are simulated, and have no network.")))
		r.ReconcileAll()
		return nil
	}
	if stored, err := r.readProbeResult(ctx); err != nil || !stored.Enforced {
		pause = 0
	}
	for {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		result, err := r.probe(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The server is stopping.
		}
		condition, changed := result.toCondition(), false
		if err != nil {
			condition = unproven(v1alpha1.ReasonProbeFailed, "The host could not be shown to enforce NetworkPolicies: "+err.Error()+".")
		} else {
			if err := r.writeProbeResult(ctx, result); err != nil {
				klog.FromContext(ctx).Error(err, "Cannot store the result of the NetworkPolicy probe", "configMap", probeResultName)
			}
			changed = !reflect.DeepEqual(r.perimeter.probeResult.Swap(&result), &result)
		}
		if old := r.enforcement.Swap(&condition); changed || old == nil || *old != condition {
			r.ReconcileAll()
		}
		if pause = probeRetry; condition.Status == metav1.ConditionTrue {
			pause = probeAgain
		}
	}
}

// probe finds out whether the host enforces policies, whether it applies them late, and if so which startup checks work on it.
func (r *Reconciler) probe(ctx context.Context) (probeResult, error) {
	stored, err := r.readProbeResult(ctx)
	if err != nil {
		return probeResult{}, err
	}
	result, podCount := probeResult{Late: stored.Late, BlockedTargets: stored.BlockedTargets}, firstProbePods
	if stored.Enforced {
		podCount = 1
	}
	var restricted probeReport
	for range podCount {
		if restricted, err = r.runProbePod(ctx, true); err != nil || restricted.leakCount >= probeLeaks {
			return result, err
		}
		if result.Late = result.Late || restricted.leakCount > 0; result.Late {
			break
		}
	}
	if result.Enforced = true; !result.Late {
		return result, nil
	}
	// A target that a firewall blocks, or that the network plugin always allows, says nothing about a pod's policy.
	unrestricted, err := r.runProbePod(ctx, false)
	result.BlockedTargets = slices.DeleteFunc(r.listProbeTargets(), func(target string) bool {
		return !slices.Contains(unrestricted.reachable, target) || slices.Contains(restricted.reachable, target)
	})
	return result, err
}

// listProbeTargets returns the candidates for startup checks: the kubelet, and the host API's Service. Both run whenever a pod starts.
func (r *Reconciler) listProbeTargets() []string {
	targets := []string{translate.NodeAddress + ":" + kubeletPort}
	if r.lone { // A standalone cluster may only have guessed the host's Service range.
		return targets
	}
	return append(targets, r.ServiceRange.Masked().Addr().Next().String()+":443")
}

// probeReport is what one pod of a probe did.
type probeReport struct {
	// leakCount is the number of its connections to the closed port.
	leakCount int
	// reachable are the targets that it reached once that port was blocked.
	reachable []string
}

// runProbePod runs a pod that reports to one of two ports on the server. If restricted
// is true, the pod's policy blocks the other port. Otherwise it has no policy, and nothing listens there.
func (r *Reconciler) runProbePod(ctx context.Context, restricted bool) (report probeReport, _ error) {
	token, owner := rand.String(16), "probe/"+r.replicaName()
	defer r.ports.Release(owner) //nolint:errcheck // Or else the next probe does.
	var ports [2]uint16
	calls := [2]chan []string{make(chan []string, probeLeaks), make(chan []string, 1)}
	for i := range ports {
		socket, err := r.ports.Listen(owner, 0)
		if err != nil {
			return report, err
		}
		defer socket.Close()
		if ports[i] = socket.Port; i == 0 && !restricted {
			socket.Close()
		}
		go acceptProbeCalls(socket.TCP, token, calls[i])
	}
	policy, pod := r.probeObjects(token, ports[0], ports[1])
	if err := r.placeProbePod(ctx, &pod.Spec); err != nil {
		return report, err
	}
	r.removeProbes(ctx) // A server that was killed leaves its own.
	defer r.removeProbes(ctx)
	if restricted {
		if err := r.Live.Create(ctx, policy); err != nil {
			return report, err
		}
	}
	// A new namespace may not have its ServiceAccount yet.
	if err := retry.OnError(wait.Backoff{Duration: time.Second, Steps: 10}, apierrors.IsForbidden, func() error { return r.Live.Create(ctx, pod) }); err != nil {
		return report, err
	}
	for timeout := time.After(probeTimeout); report.leakCount < probeLeaks; {
		select {
		case <-calls[0]:
			report.leakCount++
		case report.reachable = <-calls[1]:
			report.leakCount += len(calls[0])
			return report, nil
		case <-timeout:
			return report, fmt.Errorf("a pod in %s, with the image %s, did not reach the server at %s", pod.Namespace, r.HelperImage, r.Address)
		case <-ctx.Done():
			return report, ctx.Err()
		}
	}
	if !restricted {
		return report, errors.New("a pod reached a port of the server that is closed")
	}
	return report, nil
}

// acceptProbeCalls sends calls the words after token of each line that starts with it, until listener is closed.
func acceptProbeCalls(listener net.Listener, token string, calls chan<- []string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
		line, err := bufio.NewReader(io.LimitReader(conn, maxProbeLineBytes)).ReadString('\n')
		if rest, hasToken := strings.CutPrefix(line, token); err == nil && hasToken && len(calls) < cap(calls) {
			calls <- strings.Fields(rest)
		}
		_ = conn.Close()
	}
}

func (r *Reconciler) probeObjects(token string, closed, open uint16) (*networkingv1.NetworkPolicy, *corev1.Pod) {
	site, server := r.getProbeSite(), translate.Server{Target: netip.AddrPortFrom(r.Address, open), InPod: r.InPod, Own: r.lone}
	named := metav1.ObjectMeta{Namespace: site.namespace, Name: "probe-" + token, Labels: map[string]string{probeLabel: token, proberLabel: r.replicaName()}}
	policy := &networkingv1.NetworkPolicy{ObjectMeta: *named.DeepCopy(), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{probeLabel: token}},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
		Egress:      []networkingv1.NetworkPolicyEgressRule{server.Rule(corev1.ProtocolTCP)},
	}}
	pod := translate.HelperPod(named, r.HelperImage, probeScript, append([]string{token, r.Address.String(), fmt.Sprint(closed), fmt.Sprint(open)}, r.listProbeTargets()...)...)
	pod.Spec.Containers[0].Env = []corev1.EnvVar{translate.NodeAddressVariable()}
	return policy, pod
}

// placeProbePod lets the pod run on a host whose nodes are all tainted. It takes the placement of a standalone
// cluster or of the server's own pod. A server outside the host has no pod, and takes the Tenants' tolerations.
func (r *Reconciler) placeProbePod(ctx context.Context, spec *corev1.PodSpec) error {
	place := func(nodeSelector map[string]string, tolerations []corev1.Toleration) {
		spec.NodeSelector = labels.Merge(spec.NodeSelector, nodeSelector)
		for _, toleration := range tolerations {
			if !slices.ContainsFunc(spec.Tolerations, func(have corev1.Toleration) bool { return have.MatchToleration(&toleration) }) {
				spec.Tolerations = append(spec.Tolerations, toleration)
			}
		}
	}
	site, servers, tenants := r.getProbeSite(), &corev1.PodList{}, &v1alpha1.TenantList{}
	switch {
	case r.lone:
		place(site.nodeSelector, site.tolerations)
	case r.InPod:
		if err := r.Live.List(ctx, servers, client.InNamespace(site.namespace), client.MatchingLabels{v1alpha1.ServerLabel: v1alpha1.ServerName}, client.Limit(1)); err != nil {
			return fmt.Errorf("reading the placement of the server's pod: %w", err)
		}
		for _, server := range servers.Items {
			place(server.Spec.NodeSelector, server.Spec.Tolerations)
		}
	default:
		if err := r.Live.List(ctx, tenants); err != nil {
			return fmt.Errorf("reading the Tenants' tolerations: %w", err)
		}
		for _, tenant := range tenants.Items {
			place(nil, tenant.Spec.Placement.Tolerations)
		}
	}
	return nil
}

// removeProbes leaves what it cannot remove to the next probe. A standalone cluster may not delete collections.
func (r *Reconciler) removeProbes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, list := range []client.ObjectList{&corev1.PodList{}, &networkingv1.NetworkPolicyList{}} {
		if r.Live.List(ctx, list, client.InNamespace(r.getProbeSite().namespace), client.MatchingLabels{proberLabel: r.replicaName()}) == nil {
			_ = meta.EachListItem(list, func(item runtime.Object) error {
				return client.IgnoreNotFound(r.Live.Delete(ctx, item.(client.Object)))
			})
		}
	}
}
