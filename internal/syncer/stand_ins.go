package syncer

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	storageutil "k8s.io/kubernetes/pkg/apis/storage/util"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// standIns is the client of a cluster that has only its namespace. It makes up the nodes, volumes and
// classes that it may not read, from its own pods and claims and from the classes that its spec lists.
type standIns struct {
	client.Client
	namespace string
	listed    func() v1alpha1.Classes
	// unread has the types, and list types, that are made up.
	unread                         sets.Set[reflect.Type]
	defaultStorage, defaultIngress string
	// hostVersion is that of the host's API server.
	hostVersion string
}

func newStandIns(ctx context.Context, host Host, listed func() v1alpha1.Classes) (*standIns, error) {
	s := &standIns{Client: host.Client, namespace: host.Only, listed: listed, unread: sets.New[reflect.Type]()}
	for _, watched := range watchedOnHost() {
		if watched.namespaced {
			continue
		}
		// A volume that cannot be marked could not be told from an earlier cluster's.
		_, isVolume := watched.example.(*corev1.PersistentVolume)
		if err := host.Live.List(ctx, watched.list, client.Limit(1)); isVolume || apierrors.IsForbidden(err) {
			s.unread.Insert(reflect.TypeOf(watched.example), reflect.TypeOf(watched.list))
		} else if err != nil {
			return nil, err
		}
	}
	versions, err := discovery.NewDiscoveryClientForConfig(host.Config)
	if err != nil {
		return nil, err
	}
	version, err := versions.ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("reading the host's version: %w", err)
	}
	s.hostVersion = version.GitVersion
	// The host's admission fills in its default classes. If it refuses, there is none to use.
	named := metav1.ObjectMeta{Namespace: host.Only, GenerateName: "sublet-"}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: named, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
	ingress := &networkingv1.Ingress{ObjectMeta: named, Spec: networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{{Host: "sublet.invalid"}}}}
	for _, probe := range []client.Object{claim, ingress} {
		if err := host.Live.Create(ctx, probe, client.DryRunAll); err != nil && !isRefusal(err) {
			return nil, err
		}
	}
	s.defaultStorage, s.defaultIngress = ptr.Deref(claim.Spec.StorageClassName, ""), ptr.Deref(ingress.Spec.IngressClassName, "")
	return s, nil
}

func (s *standIns) makesUp(example runtime.Object) bool {
	return s != nil && s.unread.Has(reflect.TypeOf(example))
}

func (s *standIns) Get(ctx context.Context, key client.ObjectKey, out client.Object, options ...client.GetOption) error {
	if !s.makesUp(out) {
		return s.Client.Get(ctx, key, out, options...)
	}
	all, err := s.makeUp(ctx, out)
	for _, object := range all {
		if object.(client.Object).GetName() == key.Name {
			reflect.ValueOf(out).Elem().Set(reflect.ValueOf(object).Elem())
			return nil
		}
	}
	return cmp.Or(err, error(apierrors.NewNotFound(schema.GroupResource{}, key.Name)))
}

func (s *standIns) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	if !s.makesUp(out) {
		return s.Client.List(ctx, out, options...)
	}
	all, err := s.makeUp(ctx, out)
	return cmp.Or(err, meta.SetList(out, all))
}

func (s *standIns) makeUp(ctx context.Context, kind runtime.Object) (all []runtime.Object, err error) {
	classes := func(listed []string, byDefault, defaultKey string, class func(metav1.ObjectMeta) runtime.Object) {
		for name := range sets.New(listed...).Insert(byDefault).Delete("", "*") {
			all = append(all, class(metav1.ObjectMeta{Name: name, Annotations: map[string]string{defaultKey: fmt.Sprint(name == byDefault)}}))
		}
	}
	switch listed := s.listed(); kind.(type) {
	case *corev1.Node, *corev1.NodeList:
		pods, seen := &corev1.PodList{}, sets.New("")
		err = s.Client.List(ctx, pods, client.InNamespace(s.namespace), client.UnsafeDisableDeepCopy)
		// Those that have started know their node's address.
		slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(b.Status.HostIP, a.Status.HostIP) })
		for _, pod := range pods.Items {
			if !seen.Has(pod.Spec.NodeName) {
				seen.Insert(pod.Spec.NodeName)
				all = append(all, translate.StandInNode(&pod))
			}
		}
	case *corev1.PersistentVolume, *corev1.PersistentVolumeList:
		claims := &corev1.PersistentVolumeClaimList{}
		err = s.Client.List(ctx, claims, client.InNamespace(s.namespace), client.HasLabels{translate.NameKey}, client.UnsafeDisableDeepCopy)
		for _, claim := range claims.Items {
			if claim.Status.Phase == corev1.ClaimBound {
				all = append(all, standInVolume(&claim))
			}
		}
	case *storagev1.StorageClassList:
		classes(listed.Storage, s.defaultStorage, storageutil.IsDefaultStorageClassAnnotation, func(named metav1.ObjectMeta) runtime.Object {
			return &storagev1.StorageClass{
				ObjectMeta: named, ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete),
				VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
			}
		})
	case *networkingv1.IngressClassList:
		classes(listed.Ingress, s.defaultIngress, networkingv1.AnnotationIsDefaultIngressClass, func(named metav1.ObjectMeta) runtime.Object {
			return &networkingv1.IngressClass{ObjectMeta: named, Spec: networkingv1.IngressClassSpec{Controller: "sublet.dev/host"}}
		})
	case *nodev1.RuntimeClassList:
		classes(listed.Runtime, "", "", func(named metav1.ObjectMeta) runtime.Object {
			return &nodev1.RuntimeClass{ObjectMeta: named, Handler: "host"}
		})
	case *schedulingv1.PriorityClassList:
		classes(listed.Priority, "", "", func(named metav1.ObjectMeta) runtime.Object {
			return &schedulingv1.PriorityClass{ObjectMeta: named, PreemptionPolicy: new(corev1.PreemptLowerPriority)}
		})
	case *resourcev1.DeviceClassList:
		classes(listed.Device, "", "", func(named metav1.ObjectMeta) runtime.Object { return &resourcev1.DeviceClass{ObjectMeta: named} })
	}
	return all, err
}

// standInVolume does not promise that the data is retained.
func standInVolume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}, Spec: corev1.PersistentVolumeSpec{
		Capacity: claim.Status.Capacity, AccessModes: claim.Status.AccessModes, VolumeMode: claim.Spec.VolumeMode,
		StorageClassName: ptr.Deref(claim.Spec.StorageClassName, ""), PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
	}}
}

// changed returns the stand-in that a change on the host may have changed, or nil.
func (s *standIns) changed(object client.Object) client.Object {
	switch object := object.(type) {
	case *corev1.Pod:
		if s.makesUp(&corev1.Node{}) && object.Spec.NodeName != "" {
			return translate.StandInNode(object)
		}
	case *corev1.PersistentVolumeClaim:
		if s != nil && object.Spec.VolumeName != "" {
			return standInVolume(object)
		}
	}
	return nil
}
