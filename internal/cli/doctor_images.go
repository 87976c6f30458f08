package cli

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// checkPinnedImages warns of Dedicated tenants that an upgrade leaves on their own image, whose release applies the rules for their objects.
func (d *doctor) checkPinnedImages(ctx context.Context) error {
	tenants, err := d.tenants.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	pinned := slices.DeleteFunc(tenants.Items, func(tenant v1alpha1.Tenant) bool { return tenant.Spec.Dedicated.Image == "" })
	if len(pinned) == 0 {
		return nil
	}
	return doubt{fmt.Errorf("spec.dedicated.image is set on %s, such as %s; an image of an earlier release lacks this one's security fixes, so update it or remove the field",
		count(len(pinned), "tenant"), pinned[0].Name)}
}
