package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"helm.sh/helm/v4/pkg/action"
	helmarchive "helm.sh/helm/v4/pkg/chart/loader/archive"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/cli/values"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/storage/driver"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/chart"
	"github.com/sublet-dev/sublet/internal/tenant"
)

func newInstall(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "install --image IMAGE", Short: "Run the server inside the host, or upgrade it, from the embedded Helm chart", Args: cobra.NoArgs,
		Long: "Run the server inside the host, or upgrade it, from the embedded Helm chart.\nAn upgrade keeps the values that were given before. --show-values lists them all.",
		Example: `  sublet install --image example.com/sublet:v1
  sublet install --set expose.type=LoadBalancer --set backups.keep=14`,
	}
	var given values.Options
	image := cmd.Flags().String("image", "", "the server's image, as built by 'make image'")
	cmd.Flags().StringArrayVarP(&given.ValueFiles, "values", "f", nil, "file of values for the chart; can be repeated")
	cmd.Flags().StringArrayVar(&given.Values, "set", nil, "a value, such as expose.type=NodePort; can be repeated")
	cmd.Flags().StringArrayVar(&given.FileValues, "set-file", nil, "a value from a file, such as companyCA=ca.pem")
	show := cmd.Flags().Bool("show-values", false, "print the chart's values with their defaults, and do nothing")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if defaults, _ := chart.Files.ReadFile("values.yaml"); *show {
			_, err := cmd.OutOrStdout().Write(defaults)
			return err
		}
		chosen, err := given.MergeValues(nil)
		if err != nil {
			return err
		}
		if *image != "" {
			chosen["image"] = *image
		}
		h, err := k.host()
		if err != nil {
			return err
		}
		cmd.PrintErrf("Installing the server in %s...\n", v1alpha1.SystemNamespace)
		if err := k.deploy(cmd.Context(), h, chosen); err != nil {
			return h.explain(err)
		}
		if err := h.awaitServer(cmd.Context(), *timeout); err != nil {
			return err
		}
		h.saveBackupKeyOrWarn(cmd, cmd.OutOrStdout())
		say(cmd, "Sublet is running. Check it with 'sublet doctor', and make a tenant with 'sublet create NAME'.")
		return nil
	}
	return cmd
}

func (k *kubeconfigs) helm(h *host) (*action.Configuration, error) {
	flags := genericclioptions.NewConfigFlags(true)
	flags.KubeConfig, flags.Context, flags.Namespace = &k.path, &h.context, new(v1alpha1.SystemNamespace)
	kube.ManagedFieldsManager = "helm" // So that Helm itself can take over.
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	return config, config.Init(flags, v1alpha1.SystemNamespace, "secret")
}

func loadChart() (*helmchart.Chart, error) {
	var files []*helmarchive.BufferedFile
	err := fs.WalkDir(chart.Files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := chart.Files.ReadFile(path)
		files = append(files, &helmarchive.BufferedFile{Name: path, Data: content})
		return err
	})
	if err != nil {
		return nil, err
	}
	return loader.LoadFiles(files)
}

func (k *kubeconfigs) deploy(ctx context.Context, h *host, chosen map[string]any) error {
	config, configErr := k.helm(h)
	loaded, err := loadChart()
	if err := cmp.Or(configErr, err); err != nil {
		return err
	}
	_, err = action.NewHistory(config).Run(v1alpha1.ServerName)
	switch {
	case err == nil:
		upgrade := action.NewUpgrade(config)
		upgrade.Namespace, upgrade.WaitStrategy, upgrade.ResetThenReuseValues, upgrade.MaxHistory = v1alpha1.SystemNamespace, kube.HookOnlyStrategy, true, 10
		upgrade.ForceConflicts = true // Someone may have scaled it by hand.
		_, err = upgrade.RunWithContext(ctx, v1alpha1.ServerName, loaded, chosen)
	case !errors.Is(err, driver.ErrReleaseNotFound):
	case chosen["image"] == nil:
		err = errors.New("a first install needs --image; build one with 'make image'")
	default:
		install := action.NewInstall(config)
		install.ReleaseName, install.Namespace, install.CreateNamespace, install.WaitStrategy = v1alpha1.ServerName, v1alpha1.SystemNamespace, true, kube.HookOnlyStrategy
		_, err = install.RunWithContext(ctx, loaded, chosen)
	}
	return err
}

func (h *host) awaitServer(ctx context.Context, timeout time.Duration) error {
	var last error
	if wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		last = h.serverState(ctx)
		return last == nil, nil
	}) != nil {
		return fmt.Errorf("the server is installed, but %w", last)
	}
	return nil
}

// serverState says why the server's pod is not ready with its newest settings.
func (h *host) serverState(ctx context.Context) error {
	set, setErr := h.clientset.AppsV1().StatefulSets(v1alpha1.SystemNamespace).Get(ctx, v1alpha1.ServerName, metav1.GetOptions{})
	pod, err := h.serverPod(ctx)
	switch {
	case cmp.Or(setErr, err) != nil:
		return fmt.Errorf("it has no pod; see 'kubectl describe statefulset -n %s': %w", v1alpha1.SystemNamespace, cmp.Or(setErr, err))
	case set.Status.ObservedGeneration < set.Generation || pod.DeletionTimestamp != nil || pod.Labels[appsv1.StatefulSetRevisionLabel] != set.Status.UpdateRevision:
		return errors.New("its pod has yet to be replaced")
	case podutil.IsPodReady(pod) && min(set.Status.UpdatedReplicas, set.Status.ReadyReplicas) < *set.Spec.Replicas:
		return fmt.Errorf("only %d of its %d replicas are ready; see 'kubectl get pods -n %s'", set.Status.ReadyReplicas, *set.Spec.Replicas, v1alpha1.SystemNamespace)
	case podutil.IsPodReady(pod):
		return nil
	}
	return fmt.Errorf("its pod is not ready: %s", whyNotReady(pod))
}

func whyNotReady(pod *corev1.Pod) string {
	return cmp.Or(tenant.WhyNotReady(pod), "its volume may be waiting for a StorageClass")
}
