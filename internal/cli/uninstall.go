package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/selfservice"
	"github.com/sublet-dev/sublet/internal/server"
	"github.com/sublet-dev/sublet/internal/tenant"
)

func newUninstall(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{Use: "uninstall", Short: "Remove the server from the host, and keep its tenants and their data", Args: cobra.NoArgs}
	purge := cmd.Flags().Bool("purge", false, "also destroy every tenant, the store, its backups and Sublet's CRDs")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "how long to wait")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := k.host()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		if *purge {
			if err := h.deleteTenants(ctx, cmd, *yes); err != nil {
				return err
			}
		}
		config, err := k.helm(h)
		if err != nil {
			return err
		}
		uninstall := action.NewUninstall(config)
		uninstall.WaitStrategy, uninstall.IgnoreNotFound = kube.HookOnlyStrategy, *purge
		if _, err := uninstall.Run(v1alpha1.ServerName); errors.Is(err, driver.ErrReleaseNotFound) {
			return errors.New("the host has no Helm release named " + v1alpha1.ServerName)
		} else if err != nil {
			return h.explain(err)
		}
		if err := cmp.Or(awaitGone(ctx, h.serverPod), h.deleteQuotaWebhooks(ctx)); err != nil {
			return err
		}
		if !*purge {
			say(cmd, "The server is gone. Tenants' pods run on, with no API or DNS, and ClusterResourceQuotas are not enforced, until 'sublet install' brings it back.")
			return nil
		}
		if err := h.purge(ctx); err != nil {
			return err
		}
		say(cmd, "Sublet is gone from the host.")
		return nil
	}
	return cmd
}

func awaitGone[T metav1.Object](ctx context.Context, get func(context.Context) (T, error)) error {
	var name string
	err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		object, err := get(ctx)
		if err == nil {
			name = object.GetName()
		}
		return err != nil, client.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("waiting for %s to go: %w", name, err)
	}
	return nil
}

func (h *host) deleteTenants(ctx context.Context, cmd *cobra.Command, yes bool) error {
	tenants, err := h.tenants.List(ctx, metav1.ListOptions{})
	if client.IgnoreNotFound(err) != nil {
		return h.explain(err)
	}
	if i := slices.IndexFunc(tenants.Items, func(tenant v1alpha1.Tenant) bool { return tenant.Spec.Protected }); i >= 0 {
		return fmt.Errorf("nothing was deleted, since the tenant %q is protected", tenants.Items[i].Name)
	}
	if err := h.serverState(ctx); err != nil && len(tenants.Items) > 0 {
		return fmt.Errorf("nothing was deleted, since only the server can remove tenants, and %w", err)
	}
	cmd.PrintErrf("This destroys Sublet on %s for good: %s with their volumes, the shared load balancers, the store and its scheduled backups.\n", h.config.Host, count(len(tenants.Items), "tenant"))
	if !yes && !confirm(cmd) {
		return errors.New("nothing was deleted; answer y, or pass --yes")
	}
	// Backups in files, or on a volume that is retained, outlast the host's copy of the key.
	if err := h.saveBackupKey(ctx, cmd.OutOrStdout()); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("nothing was deleted, since backups outside the host would lose their key: %w; set XDG_CONFIG_HOME to a writable directory", err)
	}
	for _, tenant := range tenants.Items {
		if err := h.tenants.Delete(ctx, tenant.Name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for _, tenant := range tenants.Items {
		if err := awaitGone(ctx, func(ctx context.Context) (*v1alpha1.Tenant, error) {
			return h.tenants.Get(ctx, tenant.Name, metav1.GetOptions{})
		}); err != nil {
			return err
		}
	}
	return nil
}

// deleteQuotaWebhooks frees the namespaces that they would block. Those of Gateway tenants are walls, and stay.
func (h *host) deleteQuotaWebhooks(ctx context.Context) error {
	webhooks := h.clientset.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	all, err := webhooks.List(ctx, metav1.ListOptions{})
	for _, config := range all.Items {
		if strings.HasPrefix(config.Name, quota.ConfigurationPrefix) {
			err = errors.Join(err, client.IgnoreNotFound(webhooks.Delete(ctx, config.Name, metav1.DeleteOptions{})))
		}
	}
	return err
}

func (h *host) purge(ctx context.Context) error {
	admission, rbac, options := h.clientset.AdmissionregistrationV1(), h.clientset.RbacV1(), metav1.DeleteOptions{}
	removeFinalizers := func(secretName string) error {
		_, err := h.core.Secrets(v1alpha1.SystemNamespace).Patch(ctx, secretName, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
		return err
	}
	allowDeletion, err := v1alpha1.AnnotationPatch(v1alpha1.AllowDeletionAnnotation, new("true"))
	if err != nil {
		return err
	}
	_, err = h.core.Namespaces().Patch(ctx, v1alpha1.SystemNamespace, types.MergePatchType, allowDeletion, metav1.PatchOptions{})
	errs := []error{
		err,
		removeFinalizers(v1alpha1.StoreKeySecret), removeFinalizers(v1alpha1.BackupKeySecret),
		admission.MutatingWebhookConfigurations().Delete(ctx, gateway.ConfigurationName, options), admission.ValidatingWebhookConfigurations().Delete(ctx, gateway.ConfigurationName, options),
		rbac.ClusterRoleBindings().Delete(ctx, gateway.ConfigurationName, options), rbac.ClusterRoles().Delete(ctx, gateway.ConfigurationName, options),
		rbac.ClusterRoles().Delete(ctx, tenant.ReaderRole, options),
		admission.ValidatingWebhookConfigurations().Delete(ctx, selfservice.Name, options),
		h.core.Namespaces().Delete(ctx, v1alpha1.SystemNamespace, options),
	}
	for _, name := range v1alpha1.CRDNames() {
		errs = append(errs, h.core.RESTClient().Delete().AbsPath("/apis", extensionsv1.SchemeGroupVersion.String(), "customresourcedefinitions", name).Do(ctx).Error())
	}
	for _, role := range selfservice.Roles() {
		errs = append(errs, rbac.ClusterRoles().Delete(ctx, *role.Name, options))
	}
	for _, name := range []string{server.ProtectionName, selfservice.TemplatePolicy, selfservice.Name} {
		errs = append(errs, admission.ValidatingAdmissionPolicyBindings().Delete(ctx, name, options), admission.ValidatingAdmissionPolicies().Delete(ctx, name, options))
	}
	if err := errors.Join(slices.DeleteFunc(errs, apierrors.IsNotFound)...); err != nil {
		return err
	}
	return awaitGone(ctx, func(ctx context.Context) (*corev1.Namespace, error) {
		return h.core.Namespaces().Get(ctx, v1alpha1.SystemNamespace, metav1.GetOptions{})
	})
}
