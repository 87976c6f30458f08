package controllers

import (
	"context"

	"k8s.io/client-go/tools/events"
	kubecontroller "k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/tainteviction"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/profile"
)

func scheduling() []controller {
	return []controller{
		{"scheduler", []string{OwnScheduler}, newScheduler},
		{"taint-eviction", []string{OwnScheduler}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			if err := kubecontroller.AddPodNodeNameIndexer(core.Pods().Informer()); err != nil {
				return nil, err
			}
			evictor, err := tainteviction.New(ctx, e.Client, core.Pods(), core.Nodes(), "taint-eviction-controller")
			return runnerFunc(func(ctx context.Context, _ int) { evictor.Run(ctx) }), err
		}},
	}
}

// newScheduler has informers of its own, because it must not see finished pods.
func newScheduler(ctx context.Context, e *Environment) (runner, error) {
	informers := scheduler.NewInformerFactory(e.Client, 0, nil)
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: e.Client.EventsV1()})
	context.AfterFunc(ctx, broadcaster.Shutdown)
	s, err := scheduler.New(ctx, e.Client, informers, nil, profile.NewRecorderFactory(broadcaster))
	if err != nil {
		return nil, err
	}
	return runnerFunc(func(ctx context.Context, _ int) {
		informers.Start(ctx.Done())
		informers.WaitForCacheSync(ctx.Done())
		if s.WaitForHandlersSync(ctx) == nil {
			s.Run(ctx)
		}
	}), broadcaster.StartRecordingToSinkWithContext(ctx)
}
