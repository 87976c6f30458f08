package controllers

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/cronjob"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/replication"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/ttlafterfinished"
)

// quiet is for constructors that log an error whenever their metrics are registered already.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, logr.Discard()) }

func workloads() []controller {
	return []controller{
		{"deployment", []string{"deployments.apps"}, func(ctx context.Context, e *Environment) (runner, error) {
			apps := e.Informers.Apps().V1()
			return deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), e.Informers.Core().V1().Pods(), e.Client)
		}},
		{"replicaset", []string{"replicasets.apps"}, func(ctx context.Context, e *Environment) (runner, error) {
			return replicaset.NewReplicaSetController(quiet(ctx), e.Informers.Apps().V1().ReplicaSets(), e.Informers.Core().V1().Pods(), e.Client, replicaset.BurstReplicas), nil
		}},
		{"replication", []string{"replicationcontrollers"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return replication.NewReplicationManager(quiet(ctx), core.Pods(), core.ReplicationControllers(), e.Client, replication.BurstReplicas), nil
		}},
		{"statefulset", []string{"statefulsets.apps"}, func(ctx context.Context, e *Environment) (runner, error) {
			core, apps := e.Informers.Core().V1(), e.Informers.Apps().V1()
			sets := boundedStatefulSets{apps.StatefulSets(), apps.ControllerRevisions().Lister(), newWorkloadChecker(ctx, e)}
			return statefulset.NewStatefulSetController(ctx, core.Pods(), sets, core.PersistentVolumeClaims(), apps.ControllerRevisions(), e.Client), nil
		}},
		{"daemonset", []string{"daemonsets.apps"}, func(ctx context.Context, e *Environment) (runner, error) {
			core, apps := e.Informers.Core().V1(), e.Informers.Apps().V1()
			sets := boundedDaemonSets{apps.DaemonSets(), newWorkloadChecker(ctx, e)}
			return daemon.NewDaemonSetsController(ctx, sets, apps.ControllerRevisions(), core.Pods(), core.Nodes(), e.Client,
				flowcontrol.NewBackOff(time.Second, 15*time.Minute))
		}},
		{"job", []string{"jobs.batch"}, func(ctx context.Context, e *Environment) (runner, error) {
			return job.NewController(ctx, e.Client, e.Informers.Core().V1().Pods(), e.Informers.Batch().V1().Jobs(), nil, nil)
		}},
		{"ttl-after-finished", []string{"jobs.batch"}, func(ctx context.Context, e *Environment) (runner, error) {
			return ttlafterfinished.New(ctx, e.Informers.Batch().V1().Jobs(), e.Client), nil
		}},
		{"cronjob", []string{"cronjobs.batch"}, func(ctx context.Context, e *Environment) (runner, error) {
			return cronjob.NewControllerV2(ctx, e.Informers.Batch().V1().Jobs(), e.Informers.Batch().V1().CronJobs(), e.Client)
		}},
		{"horizontal-pod-autoscaler", []string{"horizontalpodautoscalers.autoscaling"}, newAutoscaler},
	}
}
