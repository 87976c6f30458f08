package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	"k8s.io/kubernetes/pkg/controller/namespace"
	"k8s.io/kubernetes/pkg/controller/storageversionmigrator"
)

// discoveryPeriod is how soon the garbage collector and quota notice a new API.
const discoveryPeriod = 30 * time.Second

func lifecycle() []controller {
	return []controller{
		{"namespace", []string{"namespaces"}, func(ctx context.Context, e *Environment) (runner, error) {
			return namespace.NewNamespaceController(ctx, e.Client, e.Metadata, e.Resources.ServerPreferredNamespacedResources,
				e.Informers.Core().V1().Namespaces(), 0, corev1.FinalizerKubernetes), nil
		}},
		// It starts with the tenant's first write of any kind: started later, it
		// would orphan only the dependents that it had seen.
		{"garbage-collector", nil, newGarbageCollector},
		{"storage-version-migrator", []string{"storageversionmigrations.storagemigration.k8s.io"}, newMigrator},
	}
}

// graph is the tenant's objects by owner, which two controllers read.
func (e *Environment) graph(ctx context.Context) *garbagecollector.GraphBuilder {
	e.graphOnce.Do(func() {
		e.graphBuilder = garbagecollector.NewDependencyGraphBuilder(ctx, e.Metadata, e.Mapper, garbagecollector.DefaultIgnoredResources(), e.EveryKind, closedChannel())
	})
	return e.graphBuilder
}

func newGarbageCollector(ctx context.Context, e *Environment) (runner, error) {
	collector, err := garbagecollector.NewComposedGarbageCollector(ctx, e.Client, e.Metadata, e.Mapper, e.graph(ctx))
	return runnerFunc(func(ctx context.Context, workers int) {
		go collector.Sync(ctx, e.Resources, discoveryPeriod)
		collector.Run(ctx, workers, discoveryPeriod)
	}), err
}

func newMigrator(ctx context.Context, e *Environment) (runner, error) {
	client, err := dynamic.NewForConfig(e.Config)
	if err != nil {
		return nil, err
	}
	migrations := e.Informers.Storagemigration().V1().StorageVersionMigrations()
	versions := storageversionmigrator.NewResourceVersionController(ctx, e.Client, e.Client.Discovery(), e.Metadata, migrations, e.Mapper)
	migrator := storageversionmigrator.NewSVMController(ctx, e.Client, client, migrations, "storage-version-migrator-controller", e.Mapper, e.graph(ctx))
	return runnerFunc(func(ctx context.Context, _ int) {
		go versions.Run(ctx)
		migrator.Run(ctx)
	}), nil
}
