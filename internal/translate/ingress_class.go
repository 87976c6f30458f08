package translate

import (
	"errors"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// classGrantedKey marks a Gateway tenant's Ingress whose class has been granted at some time. One that an earlier
// release admitted with no class, or with a class by annotation, lacks it and is still served after the upgrade.
const classGrantedKey = "sublet.dev/class-granted"

// IngressClasses are a host's IngressClasses.
type IngressClasses []networkingv1.IngressClass

// Has reports whether there is an IngressClass called name.
func (c IngressClasses) Has(name string) bool {
	return slices.ContainsFunc(c, func(class networkingv1.IngressClass) bool { return class.Name == name })
}

// IsDefault reports whether name is the default class, or the only one.
func (c IngressClasses) IsDefault(name string) bool {
	return slices.ContainsFunc(c, func(class networkingv1.IngressClass) bool {
		return class.Name == name && (len(c) == 1 || class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true")
	})
}

// MayServe reports whether a controller of the host can act on ingress. Only spec.ingressClassName, with a name
// that the host does not have, rules that out: a controller needs no IngressClass to serve any other Ingress.
func (c IngressClasses) MayServe(ingress *networkingv1.Ingress) bool {
	class := ptr.Deref(ingress.Spec.IngressClassName, "")
	return !IsWithdrawnIngress(ingress) && (class == "" || c.Has(class) || ingress.Annotations[legacyClassKey] != "")
}

// CheckIngressClass rejects a host Ingress that a controller of the host would serve without a grant.
func (t *Tenant) CheckIngressClass(ingress *networkingv1.Ingress, classes IngressClasses) error {
	isGranted := func(class string) bool { return Grants(t.Spec.Classes.Ingress, class, classes.IsDefault(class)) }
	field, annotation := ptr.Deref(ingress.Spec.IngressClassName, ""), ingress.Annotations[legacyClassKey]
	switch {
	case classes.Has(field) && !isGranted(field):
		return fmt.Errorf("the host's admin has not given this cluster the IngressClass %q in spec.classes.ingress", field)
	case annotation != "" && !isGranted(annotation):
		return fmt.Errorf("the host's admin has not given this cluster the ingress class %q in spec.classes.ingress; "+
			"to select a controller in this cluster, use spec.ingressClassName instead of the annotation %s", annotation, legacyClassKey)
	case field == "" && annotation == "" && !isGranted(gkeDefaultClass):
		return errors.New("any ingress controller of the host may serve an Ingress with no class, and GKE's creates a load balancer for it: " +
			"set spec.ingressClassName, or ask the host's admin to list a class in spec.classes.ingress")
	}
	return nil
}

// CheckStoredIngressClass is CheckIngressClass for an Ingress that a Gateway tenant already has. See classGrantedKey.
func (t *Tenant) CheckStoredIngressClass(ingress *networkingv1.Ingress, classes IngressClasses) error {
	if !metav1.HasAnnotation(ingress.ObjectMeta, classGrantedKey) && !classes.Has(IngressClass(ingress)) {
		return nil
	}
	return t.CheckIngressClass(ingress, classes)
}

// HasSameClass reports whether two Ingresses agree in both ways of naming a class.
func HasSameClass(a, b *networkingv1.Ingress) bool {
	return ptr.Equal(a.Spec.IngressClassName, b.Spec.IngressClassName) && a.Annotations[legacyClassKey] == b.Annotations[legacyClassKey]
}

// MarkGrantedClass sets classGrantedKey on ingress if its class is granted, or if old has the key.
func (t *Tenant) MarkGrantedClass(ingress, old *networkingv1.Ingress, classes IngressClasses) {
	if metav1.HasAnnotation(old.ObjectMeta, classGrantedKey) || t.CheckIngressClass(ingress, classes) == nil {
		metav1.SetMetaDataAnnotation(&ingress.ObjectMeta, classGrantedKey, "true")
	}
}

// SetDefaultIngressClass gives an Ingress with no class the tenant's only class, or else the host's default if that is granted.
func (t *Tenant) SetDefaultIngressClass(ingress *networkingv1.Ingress, classes IngressClasses) {
	if IngressClass(ingress) != "" {
		return
	}
	granted := slices.DeleteFunc(slices.Clone(t.Spec.Classes.Ingress), func(name string) bool { return !IsImplicitIngressClass(name) || classes.Has(name) })
	for _, class := range classes {
		if Grants(t.Spec.Classes.Ingress, class.Name, classes.IsDefault(class.Name)) {
			granted = append(granted, class.Name)
		}
	}
	index := slices.IndexFunc(granted, func(name string) bool { return len(granted) == 1 || classes.IsDefault(name) && len(classes) > 1 })
	switch {
	case index < 0:
	case IsImplicitIngressClass(granted[index]):
		metav1.SetMetaDataAnnotation(&ingress.ObjectMeta, legacyClassKey, granted[index])
	default:
		ingress.Spec.IngressClassName = &granted[index]
	}
}
