package translate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/ptr"
)

// CheckDevices refuses a resource claim that asks for a class that the tenant may not use.
func CheckDevices(spec *resourcev1.ResourceClaimSpec, allowed func(class string) bool) error {
	for _, request := range spec.Devices.Requests {
		var classes []string
		if exact := request.Exactly; exact != nil {
			if ptr.Deref(exact.AdminAccess, false) {
				return errors.New("adminAccess would reach devices that others are using")
			}
			classes = append(classes, exact.DeviceClassName)
		}
		for _, choice := range request.FirstAvailable {
			classes = append(classes, choice.DeviceClassName)
		}
		for _, class := range classes {
			if !allowed(class) {
				return fmt.Errorf("the host's admin has not given this cluster the DeviceClass %q in spec.classes.device", class)
			}
		}
	}
	return nil
}

// checkDeviceResources denies a pod that requests, as a container resource, a device of a class that is not granted.
// The host's scheduler creates the resource claim for such a request, so CheckDevices never sees it.
func (t *Tenant) checkDeviceResources(spec *corev1.PodSpec, listClasses func() []resourcev1.DeviceClass) error {
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		for _, resources := range []corev1.ResourceList{container.Resources.Requests, container.Resources.Limits} {
			for _, name := range slices.Sorted(maps.Keys(resources)) {
				if quantity := resources[name]; quantity.IsZero() {
					continue
				}
				for _, class := range findDeviceClasses(name, listClasses) {
					if !Grants(t.Spec.Classes.Device, class, false) {
						return fmt.Errorf("container %q requests %s, a device of the DeviceClass %q, which the host's admin has not listed in spec.classes.device", container.Name, name, class)
					}
				}
			}
		}
	}
	return nil
}

// findDeviceClasses returns the names of the classes that can serve a container resource. Several may have one extendedResourceName.
func findDeviceClasses(name corev1.ResourceName, listClasses func() []resourcev1.DeviceClass) (classes []string) {
	if class, ok := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix); ok {
		return []string{class}
	}
	if !corehelper.IsExtendedResourceName(name) {
		return nil
	}
	for _, class := range listClasses() {
		if ptr.Deref(class.Spec.ExtendedResourceName, "") == string(name) {
			classes = append(classes, class.Name)
		}
	}
	return classes
}
