package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// markKey is the kubeconfig extension on the contexts that Sublet adds. It touches no others.
const markKey = "sublet.dev/tenant"

// mark is a stored format: it stands in users' kubeconfigs.
type mark struct {
	Tenant      string `json:"tenant"`
	HostContext string `json:"hostContext,omitempty"`
}

func (m mark) contextName() string { return m.Tenant + "@" + m.HostContext }

func markOf(context *clientcmdapi.Context) (m mark, ok bool) {
	if context == nil {
		return m, false
	}
	extension, ok := context.Extensions[markKey].(*runtime.Unknown)
	ok = ok && json.Unmarshal(extension.Raw, &m) == nil
	return m, ok
}

// marked returns a tenant's kubeconfig under name, with the mark.
func marked(config *clientcmdapi.Config, name string, m mark) (*clientcmdapi.Config, error) {
	source := config.Contexts[config.CurrentContext]
	if source == nil || config.Clusters[source.Cluster] == nil || config.AuthInfos[source.AuthInfo] == nil {
		return nil, fmt.Errorf("the kubeconfig of tenant %q is incomplete", m.Tenant)
	}
	raw, err := json.Marshal(m)
	// Only these fields are taken: a Secret on the host must not make kubectl run a command.
	cluster, user := config.Clusters[source.Cluster], config.AuthInfos[source.AuthInfo]
	out := clientcmdapi.NewConfig()
	out.Clusters[name] = &clientcmdapi.Cluster{Server: cluster.Server, TLSServerName: cluster.TLSServerName, CertificateAuthorityData: cluster.CertificateAuthorityData}
	out.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: user.ClientCertificateData, ClientKeyData: user.ClientKeyData}
	out.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name, Extensions: map[string]runtime.Object{markKey: &runtime.Unknown{Raw: raw}}}
	out.CurrentContext = name
	return out, err
}

// kubeconfigs are the user's files, found as kubectl finds them.
type kubeconfigs struct{ path, context string }

func (k *kubeconfigs) rules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.path
	return rules
}

// edit changes the user's files, each entry where it came from.
func (k *kubeconfigs) edit(change func(*clientcmdapi.Config) error) error {
	access := clientcmd.NewDefaultPathOptions()
	access.LoadingRules.ExplicitPath = k.path
	config, err := access.GetStartingConfig()
	if err != nil {
		return err
	}
	if err := change(config); err != nil {
		return err
	}
	if err := clientcmd.ModifyConfig(access, *config, false); err != nil {
		return fmt.Errorf("writing the kubeconfig: %w", err)
	}
	return nil
}

// checkFree fails if the tenant's context would replace an entry that is not Sublet's.
func checkFree(config *clientcmdapi.Config, m mark) error {
	name := m.contextName()
	if have, _ := markOf(config.Contexts[name]); have != m && (config.Contexts[name] != nil || config.Clusters[name] != nil || config.AuthInfos[name] != nil) {
		return fmt.Errorf("the kubeconfig already has an entry named %q that Sublet did not add; rename it, or use 'sublet kubeconfig %s'", name, m.Tenant)
	}
	return nil
}

// switchTo adds or refreshes a tenant's context, and makes it current.
func (k *kubeconfigs) switchTo(tenant *clientcmdapi.Config, m mark) error {
	name := m.contextName()
	return k.edit(func(config *clientcmdapi.Config) error {
		if err := checkFree(config, m); err != nil {
			return err
		}
		merge(config, tenant)
		config.CurrentContext = name
		return nil
	})
}

// merge adds from's entries. One that is there stays in its file, and a context keeps its namespace.
func merge(into, from *clientcmdapi.Config) {
	for name, cluster := range from.Clusters {
		if old := into.Clusters[name]; old != nil {
			cluster.LocationOfOrigin = old.LocationOfOrigin
		}
		into.Clusters[name] = cluster
	}
	for name, user := range from.AuthInfos {
		if old := into.AuthInfos[name]; old != nil {
			user.LocationOfOrigin = old.LocationOfOrigin
		}
		into.AuthInfos[name] = user
	}
	for name, context := range from.Contexts {
		if into.Contexts[name] == nil {
			into.Contexts[name] = context
		}
	}
}

// forget removes a tenant's context, and the entries that no other context uses.
func (k *kubeconfigs) forget(m mark) error {
	return k.edit(func(config *clientcmdapi.Config) error {
		name := m.contextName()
		if have, _ := markOf(config.Contexts[name]); have != m {
			return nil
		}
		if config.CurrentContext == name {
			config.CurrentContext = m.HostContext
		}
		delete(config.Contexts, name)
		uses := func(context *clientcmdapi.Context) bool { return context.Cluster == name || context.AuthInfo == name }
		if !slices.ContainsFunc(slices.Collect(maps.Values(config.Contexts)), uses) {
			delete(config.Clusters, name)
			delete(config.AuthInfos, name)
		}
		return nil
	})
}

// hostContext follows a tenant's context to its host's.
func hostContext(config *clientcmdapi.Config, name string) (string, error) {
	m, isTenant := markOf(config.Contexts[name])
	switch {
	case !isTenant:
		return name, nil
	case config.Contexts[m.HostContext] == nil:
		return "", errors.New("this kubeconfig is for the tenant " + m.Tenant + " and does not have its host; pass the host's --kubeconfig")
	default:
		return m.HostContext, nil
	}
}

func (k *kubeconfigs) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, err := k.rules().Load()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}
