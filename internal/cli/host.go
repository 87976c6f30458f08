package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// requestTimeout bounds each call, so that an unreachable host gets an error and not a hang.
const requestTimeout = 15 * time.Second

// host is a client of the cluster that Sublet serves.
type host struct {
	context   string
	config    *rest.Config
	clientset kubernetes.Interface
	core      corev1client.CoreV1Interface
	tenants   *gentype.ClientWithList[*v1alpha1.Tenant, *v1alpha1.TenantList]
}

func (k *kubeconfigs) host() (*host, error) {
	config, err := k.rules().Load()
	if err != nil {
		return nil, err
	}
	name, err := hostContext(config, cmp.Or(k.context, config.CurrentContext))
	if err != nil {
		return nil, err
	}
	client, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(k.rules(), &clientcmd.ConfigOverrides{CurrentContext: name}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no host cluster is configured; set KUBECONFIG or --kubeconfig, or start one with 'sublet up'")
	}
	if err != nil {
		return nil, err
	}
	return newHost(name, client)
}

func newHost(context string, config *rest.Config) (*host, error) {
	h := &host{context: context, config: config}
	config = rest.CopyConfig(config)
	config.Timeout, config.QPS = requestTimeout, -1
	clientset, coreErr := kubernetes.NewForConfig(config)
	scheme := runtime.NewScheme()
	schemeErr := v1alpha1.AddToScheme(scheme)
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", new(v1alpha1.GroupVersion()), serializer.NewCodecFactory(scheme).WithoutConversion()
	tenants, err := rest.RESTClientFor(config)
	if err := cmp.Or(coreErr, schemeErr, err); err != nil {
		return nil, err
	}
	h.clientset, h.core = clientset, clientset.CoreV1()
	h.tenants = gentype.NewClientWithList("tenants", tenants, runtime.NewParameterCodec(scheme), "",
		func() *v1alpha1.Tenant { return &v1alpha1.Tenant{} }, func() *v1alpha1.TenantList { return &v1alpha1.TenantList{} })
	return h, nil
}

// explain words the errors that any call about Tenants can meet.
func (h *host) explain(err error) error {
	if unreachable, ok := errors.AsType[*url.Error](err); ok && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("cannot reach the host at %s: %w", h.config.Host, unreachable.Err)
	}
	if apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
		return h.errNoServer()
	}
	return err
}

func (h *host) errNoServer() error {
	return fmt.Errorf("the cluster at %s has no Sublet server; start one with 'sublet install' or 'sublet serve', or choose another --context", h.config.Host)
}

func (h *host) tenant(ctx context.Context, name string) (*v1alpha1.Tenant, error) {
	tenant, err := h.tenants.Get(ctx, name, metav1.GetOptions{})
	if err = h.explain(err); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("tenant %q does not exist; see 'sublet list'", name)
	}
	return tenant, err
}

func (k *kubeconfigs) tenant(ctx context.Context, name string) (*host, *v1alpha1.Tenant, error) {
	h, err := k.host()
	if err != nil {
		return nil, nil, err
	}
	tenant, err := h.tenant(ctx, name)
	return h, tenant, err
}

func readiness(tenant *v1alpha1.Tenant) metav1.Condition {
	if ready := meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionReady); ready != nil && ready.ObservedGeneration == tenant.Generation {
		return *ready
	}
	return metav1.Condition{Status: metav1.ConditionUnknown, Reason: "Pending", Message: "Waiting for a Sublet server to take it up."}
}

// kubeconfig is for handing to a tenant's admin, so it says nothing of the host. Each entry has the tenant's name.
func (h *host) kubeconfig(ctx context.Context, name string) (*v1alpha1.Tenant, *clientcmdapi.Config, error) {
	tenant, err := h.tenant(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if tenant.Status.HostNamespace == "" || tenant.DeletionTimestamp != nil && !tenant.Spec.Protected {
		return nil, nil, fmt.Errorf("tenant %q is not ready: %s", name, readiness(tenant).Message)
	}
	secret, err := h.core.Secrets(tenant.Status.HostNamespace).Get(ctx, v1alpha1.KubeconfigSecret, metav1.GetOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("reading the kubeconfig of tenant %q: %w", name, h.explain(err))
	}
	config, err := clientcmd.Load(secret.Data[v1alpha1.KubeconfigKey])
	if err == nil {
		config, err = marked(config, name, mark{Tenant: name})
	}
	return tenant, config, err
}

func (k *kubeconfigs) completeTenants(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if h, err := k.host(); err == nil && len(args) == 0 {
		if tenants, err := h.tenants.List(cmd.Context(), metav1.ListOptions{}); err == nil {
			for _, tenant := range tenants.Items {
				names = append(names, tenant.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
