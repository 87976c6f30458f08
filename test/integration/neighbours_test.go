package integration

import (
	"io"
	"net/http"
	"regexp"
	goruntime "runtime"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/component-base/metrics/legacyregistry"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

// These tests cover the places where upstream would let one tenant harm all.

func TestAStuckConversionWebhookHoldsUpNobody(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t), newTenant(t)
	asked := make(chan struct{}, 100)
	backend := newBackend(t, tenant, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		asked <- struct{}{}
		select {
		case <-r.Context().Done():
		case <-t.Context().Done():
		}
	})
	tenant.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", widgetCRD)
	tenant.Put(t, `%s
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {%s}}}`, widgetCRD, backend.service())
	Eventually(t, func() error {
		_, err := tenant.Typed.CoreV1().RESTClient().Get().AbsPath("/apis/example.com/v2/widgets").Param("watch", "true").Stream(t.Context())
		return err
	})
	<-asked
	// A write returns only once the change feed has brought it round.
	runPod(t, other, "web")
	runPod(t, tenant, "web")
}

// Stopping the CRD server while it starts, or a namespace controller with nothing in discovery, would end the process.
func TestTenantsCanStopWhileTheyStart(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s\n---\n%s", widgetCRD, `
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.dead.example.com}, spec: {group: dead.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: dead}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: work}}`)
	for i := range 20 {
		// Each change restarts the cluster.
		shared.Put(t, tenantYAML, tenant.Name, "nodes: {show: All, scheduler: "+[]string{"Tenant", "Host"}[i%2]+"}")
		shared.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)
	}
	tenant.Put(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: work, name: w}}")
}

func TestAPanicStaysWithItsTenant(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	tenant, other := w.NewTenant(t, ""), w.NewTenant(t, "")
	watch := func(tenant *Tenant) apiwatch.Interface {
		watcher, err := tenant.Typed.CoreV1().Secrets("default").Watch(t.Context(), metav1.ListOptions{})
		Must(t, err)
		return watcher
	}
	stillOpen := func(tenant *Tenant, watcher apiwatch.Interface) {
		Must(t, createSecret(t, tenant.Cluster))
		Must(t, Same((<-watcher.ResultChan()).Type, apiwatch.Added))
	}
	own, theirs := watch(tenant), watch(other)

	w.clock.panicIn("quota.(*Account).Reserve")
	Refused(t, tenant.Create(t.Context(), smallPod("default", "web")), "panic")
	stillOpen(tenant, own)

	w.clock.panicIn("syncer.(*Tenant).wantTokens")
	_ = tenant.Create(t.Context(), smallPod("default", "web")) // The restart may overtake the answer.
	for event := range own.ResultChan() {
		t.Log(event.Type)
	}
	tenant.ReadyPod(t, "web")
	Await[corev1.Secret](t, w.Cluster, tokenSecret(tenant, "web"), nil)
	stillOpen(other, theirs)
}

func TestMetricsDoNotGrowWithTenantsKinds(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	backend := newBackend(t, tenant, admit(func(*http.Request, *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: true}
	}))
	const word = "telltale"
	rename := strings.NewReplacer("example.com", word+".example.com", "widgets", word+"s")
	tenant.Put(t, "%s", rename.Replace(widgetCRD+"\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n---"+webhookYAML("Validating", "secrets", backend.service()))+`
  matchConditions: [{name: always, expression: "true"}]`)
	const rules = `matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}`
	tenant.Put(t, `
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s}, spec: {%s, validations: [{expression: "false"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Warn]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {%[2]s, reinvocationPolicy: Never,
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "add", path: "/type", value: "x"}]'}}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s}}`, word, rules)
	Must(t, createSecret(t, tenant.Cluster))
	for range 12 {
		stream, err := tenant.Typed.CoreV1().RESTClient().Get().AbsPath(rename.Replace("/apis/example.com/v1/widgets")).Param("watch", "true").Stream(t.Context())
		Must(t, err)
		defer stream.Close()
	}
	mustGet(t, tenant.Cluster, rename.Replace("/apis/example.com/v1/widgets"))
	_, _ = get(t, tenant.Cluster, "/apis/"+word+"/v1/"+word)

	tenant.Put(t, "%s", webhookYAML("Mutating", "secrets", "url: 'https://"+word+".invalid'"))
	Refused(t, createSecret(t, tenant.Cluster), "connects only to the cluster's own pods")

	families, err := prometheus.Gatherers{legacyregistry.DefaultGatherer, runtimemetrics.Registry}.Gather()
	if len(families) == 0 {
		t.Fatal(err)
	}
	for _, family := range families {
		if text := family.String(); strings.Contains(text, word) || strings.Contains(text, tenant.Name) {
			t.Errorf("%s has a series for the tenant", family.GetName())
		}
	}
}

func goroutines(t *testing.T) string {
	t.Helper()
	var stacks strings.Builder
	Must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
	return stacks.String()
}

// This test and the next run alone, since they look at the goroutines of the whole process.
func TestUnusedTenantsRunNothingThatTicks(t *testing.T) {
	tickers := func() int {
		return len(regexp.MustCompile(`updateUnfinishedWorkLoop|policySource`).FindAllString(goroutines(t), -1))
	}
	tenant := newTenant(t)
	before := tickers()
	for range 5 {
		mustGet(t, newTenant(t).Cluster, "/api/v1/pods")
	}
	Must(t, Holds(tickers() <= before, "there were %d tickers, and are now %d", before, tickers()))
	tenant.Put(t, "%s", workloadYAML("Deployment", "web", ""))
	Eventually(t, func() error { return Holds(tickers() > before, "the test does not see tickers") })
}

func TestDeletedTenantsLeaveNoGoroutines(t *testing.T) {
	churn := func(count int) {
		var names []string
		for range count {
			tenant := newTenant(t)
			tenant.Put(t, "%s\n---%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", workloadYAML("Deployment", "web", ""), widgetCRD)
			names = append(names, tenant.Name)
		}
		(&Server{Host: shared.Cluster}).DeleteTenants(t, names...)
	}
	churn(1)
	before := goruntime.NumGoroutine()
	const tenants = 20
	churn(tenants)
	Eventually(t, func() error {
		return Holds(goruntime.NumGoroutine() < before+tenants, "there were %d goroutines, and are now:\n%s", before, goroutines(t))
	})
}
