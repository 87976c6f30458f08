package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func newRotate(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{Use: "rotate NAME", Short: "Revoke a tenant's kubeconfigs and ServiceAccount tokens", Args: oneName, ValidArgsFunction: k.completeTenants}
	timeout := cmd.Flags().Duration("timeout", time.Minute, "how long to wait")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		h, tenant, err := k.tenant(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		// The time is more than any earlier value, even one that has been taken out of the spec since.
		patch := fmt.Appendf(nil, `{"spec": {"access": {"rotation": %d}}}`, max(time.Now().Unix(), tenant.Spec.Access.Rotation+1))
		if _, err := h.tenants.Patch(cmd.Context(), tenant.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return h.explain(err)
		}
		if err := h.await(cmd, tenant, *timeout, isReady); err != nil {
			return err
		}
		say(cmd, "Tenant %s has new credentials. Get a new kubeconfig with 'sublet connect %[1]s' or 'sublet kubeconfig %[1]s'.", tenant.Name)
		return nil
	}
	return cmd
}
