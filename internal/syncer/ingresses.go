package syncer

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (t *Tenant) addIngresses() {
	informer := t.informers.Networking().V1().Ingresses().Informer()
	ingresses := addCopies(t, informer, copies[*networkingv1.Ingress]{
		copyOf: func(ctx context.Context, ingress, _ *networkingv1.Ingress) (*networkingv1.Ingress, error) {
			host, dropped, err := t.translateIngress(ctx, ingress)
			if host == nil || err != nil {
				return nil, err
			}
			if len(dropped) > 0 {
				t.warn(ctx, ingress, "AnnotationsIgnored", translate.DescribeDroppedAnnotations(dropped))
			}
			return host, t.warden().ClaimHostNames(ctx, NameClaim{Names: translate.IngressHosts(ingress)})
		},
		update: func(have, want *networkingv1.Ingress) { have.Spec = want.Spec },
		pull: func(ctx context.Context, ingress, host *networkingv1.Ingress) error {
			if equality.Semantic.DeepEqual(ingress.Status, host.Status) {
				return nil
			}
			ingress = ingress.DeepCopy()
			ingress.Status = host.Status
			_, err := t.client().NetworkingV1().Ingresses(ingress.Namespace).UpdateStatus(ctx, ingress, metav1.UpdateOptions{})
			return err
		},
	})
	ingresses.withdraws = true
	watchBackends(t, informer, ingresses, translate.ListIngressServices)
	addSecretUser(t, informer, translate.IngressSecrets)
}

// translateIngress returns no host object for a class that is not the host's: that is for a controller in the tenant.
func (t *Tenant) translateIngress(ctx context.Context, ingress *networkingv1.Ingress) (host *networkingv1.Ingress, dropped []string, err error) {
	isGranted, err := t.classes.ingress.isGranted(ctx, translate.IngressClass(ingress))
	if err != nil || !isGranted || !t.translator().Syncs(v1alpha1.SyncIngresses) {
		return nil, nil, err
	}
	if host, dropped, err = t.translator().Ingress(ingress); err != nil {
		return nil, nil, refusal(err)
	}
	return host, dropped, refusal(t.checkBackends(ingress.Namespace, translate.ListIngressServices(ingress)))
}

func (t *Tenant) admitIngress(ctx context.Context, ingress *networkingv1.Ingress, dryRun bool) error {
	host, dropped, err := t.translateIngress(ctx, ingress)
	if host == nil || err != nil {
		return err
	}
	warnOfDroppedAnnotations(ctx, dropped)
	return t.admitWithHostnames(ctx, ingress, host, dryRun)
}
