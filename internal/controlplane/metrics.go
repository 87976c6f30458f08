package controlplane

import (
	"context"

	clientmetrics "k8s.io/client-go/tools/metrics"
	basemetrics "k8s.io/component-base/metrics"
)

// boundMetrics keeps the names that tenants choose out of upstream's metrics, which are the whole process's.
func boundMetrics() {
	noValue := map[string]string{}
	for _, name := range []string{
		"webhook_admission_duration_seconds", "webhook_rejection_count", "webhook_fail_open_count", "webhook_request_total",
		"match_condition_evaluation_errors_total", "match_condition_exclusions_total", "match_condition_evaluation_seconds",
	} {
		noValue["apiserver_admission_"+name+",name"] = ""
	}
	for _, kind := range []string{"validating", "mutating"} {
		for _, name := range []string{"check_total,policy", "check_total,policy_binding", "check_duration_seconds,policy", "check_duration_seconds,policy_binding"} {
			noValue["apiserver_"+kind+"_admission_policy_"+name] = ""
		}
	}
	basemetrics.SetLabelAllowList(noValue)
	clientmetrics.RequestResult = uncounted{}
}

// uncounted stands for the metric of clients' requests, which is by the hosts that tenants' webhooks name.
type uncounted struct{}

func (uncounted) Increment(context.Context, string, string, string) {}
