package controllers

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/scale"
	"k8s.io/kubernetes/pkg/controller/podautoscaler"
	"k8s.io/kubernetes/pkg/controller/podautoscaler/metrics"
	resourcemetrics "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"
	custommetrics "k8s.io/metrics/pkg/client/custom_metrics"
	externalmetrics "k8s.io/metrics/pkg/client/external_metrics"
)

// These are kube-controller-manager's defaults.
const (
	autoscalerPeriod       = 15 * time.Second
	downscaleStabilization = 5 * time.Minute
	autoscalerTolerance    = 0.1
	cpuInitialization      = 5 * time.Minute
	initialReadinessDelay  = 30 * time.Second
)

// jsonConfig is for clients of APIs that may not speak protobuf.
func (e *Environment) jsonConfig() *rest.Config {
	config := rest.CopyConfig(e.Config)
	config.ContentType = ""
	return config
}

func (e *Environment) scales() (scale.ScalesGetter, error) {
	return scale.NewForConfig(e.jsonConfig(), e.Mapper, dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(e.Client.Discovery()))
}

func newAutoscaler(ctx context.Context, e *Environment) (runner, error) {
	scales, scalesErr := e.scales()
	resource, resourceErr := resourcemetrics.NewForConfig(e.jsonConfig())
	external, externalErr := externalmetrics.NewForConfig(e.jsonConfig())
	if err := errors.Join(scalesErr, resourceErr, externalErr); err != nil {
		return nil, err
	}
	versions := custommetrics.NewAvailableAPIsGetter(e.Client.Discovery())
	go custommetrics.PeriodicallyInvalidate(versions, autoscalerPeriod, ctx.Done())
	return podautoscaler.NewHorizontalController(ctx, e.Client.CoreV1(), scales, e.Client.AutoscalingV2(), e.Mapper,
		metrics.NewRESTMetricsClient(resource, custommetrics.NewForConfig(e.jsonConfig(), e.Mapper, versions), external),
		e.Informers.Autoscaling().V2().HorizontalPodAutoscalers(), e.Informers.Core().V1().Pods(),
		autoscalerPeriod, downscaleStabilization, autoscalerTolerance, cpuInitialization, initialReadinessDelay), nil
}
