package syncer

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/sublet-dev/sublet/internal/translate"
)

// hostnameSyncTimeout is below the timeout of a Dedicated pod's request and of the Gateway webhook.
const hostnameSyncTimeout = 8 * time.Second

// syncHostnames returns once s.hostNames has every host object that uses a hostname, whether or not its owner runs in this process.
func (s *Syncer) syncHostnames(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, hostnameSyncTimeout)
	defer cancel()
	kinds, err := s.listHostnameKinds(ctx)
	if err != nil {
		return err
	}
	for _, kind := range kinds {
		registration, err := s.registerHostHandler(ctx, kind)
		if meta.IsNoMatchError(err) {
			continue // The host does not have this API yet.
		} else if err != nil {
			return err
		}
		if err := wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) { return registration.HasSynced(), nil }); err != nil {
			return fmt.Errorf("waiting for the host's %T objects: %w", kind, err)
		}
	}
	return nil
}

func (s *Syncer) listHostnameKinds(ctx context.Context) ([]client.Object, error) {
	kinds := []client.Object{&networkingv1.Ingress{}}
	if s.host.Only != "" { // A standalone cluster may read only its own namespace.
		return kinds, nil
	}
	kinds = append(kinds, &gatewayv1.Gateway{}, &gatewayv1.HTTPRoute{}, &gatewayv1.GRPCRoute{}, &gatewayv1.TLSRoute{})
	namespaces, crdNames := &corev1.NamespaceList{}, sets.New[string]()
	if err := s.host.Client.List(ctx, namespaces, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for _, namespace := range namespaces.Items {
		crdNames.Insert(strings.Fields(namespace.Annotations[translate.SyncedKindsKey])...)
	}
	for name := range crdNames {
		kind, err := s.resolveCustomKind(ctx, name)
		if err != nil {
			return nil, err
		}
		if kind != nil {
			kinds = append(kinds, kind.Object())
		}
	}
	return kinds, nil
}

// resolveCustomKind returns nil unless the host serves the namespaced CRD crdName.
func (s *Syncer) resolveCustomKind(ctx context.Context, crdName string) (*translate.SharedKind, error) {
	if kind, isCached := s.customKinds.Get(crdName); isCached {
		return kind.(*translate.SharedKind), nil
	}
	kind := &translate.SharedKind{CRD: &extensionsv1.CustomResourceDefinition{}}
	if err := s.host.Live.Get(ctx, client.ObjectKey{Name: crdName}, kind.CRD); apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // hostCRDs may list a CRD that is not installed.
	} else if err != nil {
		return nil, fmt.Errorf("reading the host's CRD %s: %w", crdName, err)
	}
	if kind.CRD.Spec.Scope != extensionsv1.NamespaceScoped || !kind.Version().Served {
		kind = nil
	}
	s.customKinds.Set(crdName, kind, time.Minute)
	return kind, nil
}
