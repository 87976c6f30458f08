package controllers

import (
	"context"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/volume/ephemeral"
	"k8s.io/kubernetes/pkg/controller/volume/persistentvolume"
	"k8s.io/kubernetes/pkg/controller/volume/pvcprotection"
	"k8s.io/kubernetes/pkg/controller/volume/pvprotection"
	"k8s.io/kubernetes/pkg/controller/volume/vacprotection"
)

func storage() []controller {
	return []controller{
		{"volume-binder", []string{"persistentvolumeclaims", "persistentvolumes"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			binder, err := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
				KubeClient: e.Client, SyncPeriod: 15 * time.Second, EnableDynamicProvisioning: true,
				VolumeInformer: core.PersistentVolumes(), ClaimInformer: core.PersistentVolumeClaims(), PodInformer: core.Pods(), NodeInformer: core.Nodes(),
				ClassInformer: e.Informers.Storage().V1().StorageClasses(),
			})
			return runnerFunc(func(ctx context.Context, _ int) { binder.Run(ctx) }), err
		}},
		{"ephemeral-volume", []string{"pods"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return ephemeral.NewController(ctx, e.Client, core.Pods(), core.PersistentVolumeClaims())
		}},
		{"claim-protection", []string{"persistentvolumeclaims"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return pvcprotection.NewPVCProtectionController(klog.FromContext(ctx), core.PersistentVolumeClaims(), core.Pods(), e.Client)
		}},
		{"volume-protection", []string{"persistentvolumes"}, func(ctx context.Context, e *Environment) (runner, error) {
			return pvprotection.NewPVProtectionController(klog.FromContext(ctx), e.Informers.Core().V1().PersistentVolumes(), e.Client)
		}},
		{"attributes-class-protection", []string{"volumeattributesclasses.storage.k8s.io"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return vacprotection.NewVACProtectionController(klog.FromContext(ctx), e.Client, core.PersistentVolumeClaims(), core.PersistentVolumes(),
				e.Informers.Storage().V1().VolumeAttributesClasses())
		}},
	}
}
