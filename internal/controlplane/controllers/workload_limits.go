package controllers

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	appsinformers "k8s.io/client-go/informers/apps/v1"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/quota"
)

// A store can hold a workload above the limits: from an earlier release, from a backup, or from before a limit was lowered.
// The listers here fail to get such an object, so its controller retries with backoff and leaves its pods as they are.
// The garbage collector, which deletes workloads, does not use them.

// workloadChecker reports the workloads that are above the tenant's limits.
type workloadChecker struct {
	getLimits func() v1alpha1.Limits
	recorder  record.EventRecorder
}

func newWorkloadChecker(ctx context.Context, e *Environment) workloadChecker {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: e.Client.CoreV1().Events("")})
	return workloadChecker{e.GetLimits, broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "sublet"})}
}

// reportError records err as an Event on object, and returns the error for its controller.
func (c workloadChecker) reportError(object runtime.Object, err error) error {
	c.recorder.Eventf(object, corev1.EventTypeWarning, "LimitExceeded", "Its pods are not managed: %v", err)
	return fmt.Errorf("not syncing a workload above the tenant's limits: %w", err)
}

// boundedStatefulSets is an informer whose lister applies the limits.
type boundedStatefulSets struct {
	appsinformers.StatefulSetInformer
	revisions appslisters.ControllerRevisionLister
	checker   workloadChecker
}

func (b boundedStatefulSets) Lister() appslisters.StatefulSetLister {
	return statefulSetLister{b.StatefulSetInformer.Lister(), b.checkLimits}
}

func (b boundedStatefulSets) checkLimits(set *appsv1.StatefulSet) error {
	limits := b.checker.getLimits()
	if err := quota.CheckWorkload(set, nil, limits); err != nil {
		return b.checker.reportError(set, err)
	}
	// The replicas below the partition are built from the current revision, whose template may be larger.
	strategy, replicas := set.Spec.UpdateStrategy.RollingUpdate, set.Status.CurrentReplicas
	if strategy != nil {
		replicas = ptr.Deref(strategy.Partition, 0)
	}
	revision, err := b.revisions.ControllerRevisions(set.Namespace).Get(set.Status.CurrentRevision)
	if err != nil {
		return nil //nolint:nilerr // With no such revision, the controller uses spec.template.
	}
	if err := quota.CheckReplicas(min(replicas, ptr.Deref(set.Spec.Replicas, 1)), len(revision.Data.Raw), limits); err != nil {
		return b.checker.reportError(set, fmt.Errorf("revision %s: %w", revision.Name, err))
	}
	return nil
}

type statefulSetLister struct {
	appslisters.StatefulSetLister
	check func(*appsv1.StatefulSet) error
}

func (l statefulSetLister) StatefulSets(namespace string) appslisters.StatefulSetNamespaceLister {
	return checkedLister[*appsv1.StatefulSet]{l.StatefulSetLister.StatefulSets(namespace), l.check}
}

// boundedDaemonSets is an informer whose lister applies the limits.
type boundedDaemonSets struct {
	appsinformers.DaemonSetInformer
	checker workloadChecker
}

func (b boundedDaemonSets) Lister() appslisters.DaemonSetLister {
	return daemonSetLister{b.DaemonSetInformer.Lister(), b.checkLimits}
}

func (b boundedDaemonSets) checkLimits(set *appsv1.DaemonSet) error {
	if err := quota.CheckWorkload(set, nil, b.checker.getLimits()); err != nil {
		return b.checker.reportError(set, err)
	}
	return nil
}

type daemonSetLister struct {
	appslisters.DaemonSetLister
	check func(*appsv1.DaemonSet) error
}

func (l daemonSetLister) DaemonSets(namespace string) appslisters.DaemonSetNamespaceLister {
	return checkedLister[*appsv1.DaemonSet]{l.DaemonSetLister.DaemonSets(namespace), l.check}
}

type namespaceLister[T runtime.Object] interface {
	List(labels.Selector) ([]T, error)
	Get(name string) (T, error)
}

// checkedLister fails to get an object that check rejects. Each sync of upstream's controllers starts with Get.
type checkedLister[T runtime.Object] struct {
	namespaceLister[T]
	check func(T) error
}

func (l checkedLister[T]) Get(name string) (none T, _ error) {
	object, err := l.namespaceLister.Get(name)
	if err != nil {
		return none, err
	}
	if err := l.check(object); err != nil {
		return none, err
	}
	return object, nil
}
