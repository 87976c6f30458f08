package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

func newList(k *kubeconfigs) *cobra.Command {
	var options metav1.ListOptions
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the host's tenants", Args: cobra.NoArgs}
	cmd.Flags().StringVarP(&options.LabelSelector, "selector", "l", "", "only tenants with these labels, such as team=payments")
	output := addOutputFlag(cmd, "wide", "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := k.host()
		if err != nil {
			return err
		}
		if output.structured() {
			tenants, err := h.tenants.List(cmd.Context(), options)
			if err != nil {
				return h.explain(err)
			}
			tenants.SetGroupVersionKind(v1alpha1.GroupVersion().WithKind("TenantList"))
			return output.print(cmd.OutOrStdout(), tenants)
		}
		// The host makes the table, so the columns are those of "kubectl get tenants".
		raw, err := h.tenants.GetClient().Get().Resource("tenants").Param("labelSelector", options.LabelSelector).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do(cmd.Context()).Raw()
		if err != nil {
			return h.explain(err)
		}
		table := &metav1.Table{}
		if err := json.Unmarshal(raw, table); err != nil {
			return err
		}
		if len(table.Rows) == 0 {
			cmd.PrintErrln("No tenants found. Make one with 'sublet create NAME'.")
			return nil
		}
		return printers.NewTablePrinter(printers.PrintOptions{Wide: output.format == "wide"}).PrintObj(table, cmd.OutOrStdout())
	}
	return cmd
}
