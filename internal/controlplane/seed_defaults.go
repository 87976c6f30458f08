package controlplane

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	aggregatorserver "k8s.io/kube-aggregator/pkg/apiserver"
	schedulingv1 "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
)

// SystemNamespaces are those that every cluster has.
func SystemNamespaces() []string {
	return []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
}

// commonSeeds are the same in every cluster. They include what controllers would
// add, so that a cluster nobody has written to runs none.
func commonSeeds(builtins *catalog, serviceRange netip.Prefix) []seed {
	seeds := append(roleSeeds(), &networkingv1.ServiceCIDR{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"},
		Spec:       networkingv1.ServiceCIDRSpec{CIDRs: []string{serviceRange.String()}},
		Status: networkingv1.ServiceCIDRStatus{Conditions: []metav1.Condition{{
			Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue, LastTransitionTime: metav1.Now(), Message: "The host allocates from it.",
		}}},
	})
	for _, name := range SystemNamespaces() {
		seeds = append(seeds,
			&corev1.Namespace{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
			},
			&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}},
		)
	}
	for _, class := range schedulingv1.SystemPriorityClasses() {
		seeds = append(seeds, class)
	}
	priorities := builtins.priorities()
	delete(priorities, schema.GroupVersion(aggregatorserver.APIRegistrationGroupVersion))
	for version := range priorities {
		seeds = append(seeds, &registrationv1.APIService{
			ObjectMeta: metav1.ObjectMeta{Name: version.Version + "." + version.Group},
			Spec: registrationv1.APIServiceSpec{
				Group: version.Group, Version: version.Version,
				GroupPriorityMinimum: priorities[version].Group, VersionPriority: priorities[version].Version,
			},
			Status: registrationv1.APIServiceStatus{Conditions: []registrationv1.APIServiceCondition{helper.NewLocalAvailableAPIServiceCondition()}},
		})
	}
	return slices.Clip(seeds)
}

// ownSeeds publish the cluster's certificate authorities.
func (c *Cluster) ownSeeds() []seed {
	ca := string(c.config.Identity.CA.Cert)
	seeds := []seed{&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"},
		Data: map[string]string{
			"client-ca-file":                     ca,
			"requestheader-client-ca-file":       string(c.config.Identity.FrontProxyCA.Cert),
			"requestheader-allowed-names":        `["` + frontProxyUser + `"]`,
			"requestheader-username-headers":     `["X-Remote-User"]`,
			"requestheader-uid-headers":          `["X-Remote-Uid"]`,
			"requestheader-group-headers":        `["X-Remote-Group"]`,
			"requestheader-extra-headers-prefix": `["X-Remote-Extra-"]`,
		},
	}}
	for _, namespace := range SystemNamespaces() {
		seeds = append(seeds, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: rootcacertpublisher.RootCACertConfigMapName,
				Annotations: map[string]string{rootcacertpublisher.DescriptionAnnotation: rootcacertpublisher.Description},
			},
			Data: map[string]string{"ca.crt": ca},
		})
	}
	return seeds
}

// publishAuthorities follows their rotation or renewal. For namespaces that the tenant has made, a controller does.
func (c *Cluster) publishAuthorities() error {
	for _, template := range c.ownSeeds() {
		want := template.(*corev1.ConfigMap)
		err := amendSeed(c, want, func(stored *corev1.ConfigMap) bool {
			return replace[map[string]string](&stored.Data, labels.Merge(stored.Data, want.Data))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
