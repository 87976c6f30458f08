package controllers

import (
	"context"
	"time"

	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	kubecontroller "k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/resourcequota"
	"k8s.io/kubernetes/pkg/controller/validatingadmissionpolicystatus"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"
)

const quotaRecount = 5 * time.Minute

func policy() []controller {
	return []controller{
		{"resource-quota", []string{"resourcequotas"}, newQuota},
		{"disruption", []string{"poddisruptionbudgets.policy"}, func(ctx context.Context, e *Environment) (runner, error) {
			scales, err := e.scales()
			if err != nil {
				return nil, err
			}
			core, apps := e.Informers.Core().V1(), e.Informers.Apps().V1()
			return disruption.NewDisruptionController(ctx, core.Pods(), e.Informers.Policy().V1().PodDisruptionBudgets(), core.ReplicationControllers(),
				apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(), e.Client, e.Mapper, scales, e.Client.Discovery()), nil
		}},
		{"admission-policy-status", []string{"validatingadmissionpolicies.admissionregistration.k8s.io"}, func(_ context.Context, e *Environment) (runner, error) {
			checker := &validating.TypeChecker{SchemaResolver: &resolver.ClientDiscoveryResolver{Discovery: e.Client.Discovery()}, RestMapper: e.Mapper}
			return validatingadmissionpolicystatus.NewController(e.Informers.Admissionregistration().V1().ValidatingAdmissionPolicies(),
				e.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies(), checker)
		}},
	}
}

func newQuota(ctx context.Context, e *Environment) (runner, error) {
	config, err := quotainstall.NewQuotaConfigurationForControllers(generic.ListerFuncForResourceFunc(e.Informers.ForResource), e.Informers)
	if err != nil {
		return nil, err
	}
	quota, err := resourcequota.NewController(ctx, &resourcequota.ControllerOptions{
		QuotaClient:               e.Client.CoreV1(),
		ResourceQuotaInformer:     e.Informers.Core().V1().ResourceQuotas(),
		ResyncPeriod:              kubecontroller.StaticResyncPeriodFunc(quotaRecount),
		ReplenishmentResyncPeriod: kubecontroller.NoResyncPeriodFunc,
		Registry:                  generic.NewRegistry(config.Evaluators()),
		DiscoveryFunc:             e.Resources.ServerPreferredNamespacedResources,
		IgnoredResourcesFunc:      config.IgnoredResources,
		InformersStarted:          closedChannel(),
		InformerFactory:           e.EveryKind,
		UpdateFilter:              quotainstall.DefaultUpdateFilter(),
	})
	return runnerFunc(func(ctx context.Context, workers int) {
		go quota.Sync(ctx, e.Resources.ServerPreferredNamespacedResources, discoveryPeriod)
		quota.Run(ctx, workers)
	}), err
}
