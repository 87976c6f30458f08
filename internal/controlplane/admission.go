package controlplane

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	webhookinit "k8s.io/apiserver/pkg/admission/plugin/webhook/initializer"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/dynamic"
	kubeadmission "k8s.io/kubernetes/pkg/controlplane/apiserver/admission"
	"k8s.io/kubernetes/pkg/kubeapiserver/admission/exclusion"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"

	"github.com/sublet-dev/sublet/internal/controlplane/caches"
)

const (
	quotaPlugin, mutatingPolicyPlugin = "ResourceQuota", "MutatingAdmissionPolicy"
	schemaWait                        = 10 * time.Second
)

func upstreamPlugins() *admission.Plugins {
	plugins := admission.NewPlugins()
	genericserver.RegisterAllAdmissionPlugins(plugins)
	kubeoptions.RegisterAllAdmissionPlugins(plugins)
	return plugins
}

// newAdmissionChain is kube-apiserver's default chain, with each plugin standing
// for the tenant's own instance, and with Sublet's guard before quota is charged.
func newAdmissionChain() (admission.Interface, error) {
	// These plugins have nothing to do until the tenant has such an object.
	needs := map[string]caches.Kind{
		"LimitRanger":                "builtin/limitranges",
		quotaPlugin:                  quotaKind,
		mutatingPolicyPlugin:         "builtin/mutatingadmissionpolicybindings.admissionregistration.k8s.io",
		"MutatingAdmissionWebhook":   "builtin/mutatingwebhookconfigurations.admissionregistration.k8s.io",
		"ValidatingAdmissionPolicy":  "builtin/validatingadmissionpolicybindings.admissionregistration.k8s.io",
		"ValidatingAdmissionWebhook": "builtin/validatingwebhookconfigurations.admissionregistration.k8s.io",
	}
	chain := admission.NewPlugins()
	add := func(name string, plugin admission.Interface) {
		chain.Register(name, func(io.Reader) (admission.Interface, error) { return plugin, nil })
	}
	names := slices.DeleteFunc(slices.Clone(kubeoptions.AllOrderedPlugins), kubeoptions.DefaultOffAdmissionPlugins().Has)
	for _, name := range names {
		add(name, routedPlugin{name: name, needs: needs[name]})
	}
	add(guardPlugin, guard{})
	names = slices.Insert(names, slices.Index(names, quotaPlugin), guardPlugin)
	noConfig, err := admission.ReadAdmissionConfiguration(names, "", nil)
	if err != nil {
		return nil, err
	}
	return chain.NewFromPlugins(names, noConfig, admission.PluginInitializers{}, nil)
}

type routedPlugin struct {
	name  string
	needs caches.Kind
}

func (routedPlugin) Handles(admission.Operation) bool { return true }

func (p routedPlugin) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	plugin, err := p.instance(ctx)
	mutator, ok := plugin.(admission.MutationInterface)
	if !ok || !mutator.Handles(a.GetOperation()) {
		return err
	}
	// The plugin for policies reads OpenAPI in the background, and has only just been started.
	if err = mutator.Admit(ctx, a, o); p.name == mutatingPolicyPlugin && lacksSchema(err) {
		_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, schemaWait, false, func(context.Context) (bool, error) {
			err = mutator.Admit(ctx, a, o)
			return !lacksSchema(err), nil
		})
	}
	return err
}

// lacksSchema is for an error that comes before any change to the object.
func lacksSchema(err error) bool {
	return apierrors.IsServiceUnavailable(err) && strings.HasPrefix(err.Error(), "Resource kind ")
}

func (p routedPlugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	plugin, err := p.instance(ctx)
	if validator, ok := plugin.(admission.ValidationInterface); ok && validator.Handles(a.GetOperation()) {
		return validator.Validate(ctx, a, o)
	}
	return err
}

// pluginSet is a tenant's instances, by name.
type pluginSet struct {
	mu        sync.Mutex
	instances map[string]func() (admission.Interface, error)
}

func (p routedPlugin) instance(ctx context.Context) (admission.Interface, error) {
	c, err := clusterFrom(ctx)
	if err != nil || p.needs != "" && !c.caches.Used(p.needs) {
		return nil, err
	}
	c.plugins.mu.Lock()
	get := c.plugins.instances[p.name]
	if get == nil {
		get = essential(c, func() (admission.Interface, error) { return c.newPlugin(p.name) })
		c.plugins.instances[p.name] = get
	}
	c.plugins.mu.Unlock()
	return get()
}

func (c *Cluster) newPlugin(name string) (plugin admission.Interface, err error) {
	config := c.shared.config
	dynamicClient, err := dynamic.NewForConfig(c.clientConfig)
	if err != nil {
		return nil, err
	}
	// Plugins may ask the authorizer with a context of their own.
	a, err := c.auth()
	if err != nil {
		return nil, err
	}
	kube := kubeadmission.NewPluginInitializer(nil, exclusion.Excluded())
	if name == quotaPlugin {
		quota, err := quotainstall.NewQuotaConfigurationForAdmission(c.informers, config.MergedResourceConfig)
		if err != nil {
			return nil, err
		}
		kube = kubeadmission.NewPluginInitializer(quota, exclusion.Excluded())
	}
	err = c.caches.Construct(func() error {
		plugin, err = c.shared.plugins.InitPlugin(name, nil, admission.PluginInitializers{
			initializer.NewAPIServerIDInitializer(config.APIServerID),
			initializer.New(c.client, dynamicClient, c.informers, a.authorizer, config.FeatureGate, config.EffectiveVersion, c.ctx.Done(), c.mapper),
			webhookinit.NewPluginInitializer(c.webhookCredentials, serviceResolver{c}),
			kube,
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("starting the admission plugin %s: %w", name, err)
	}
	return plugin, nil
}
