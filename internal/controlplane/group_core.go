package controlplane

import (
	"errors"
	"maps"

	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/client-go/kubernetes"
	kubeletclient "k8s.io/kubernetes/pkg/kubelet/client"
	"k8s.io/kubernetes/pkg/registry/core/componentstatus"
	endpointsstore "k8s.io/kubernetes/pkg/registry/core/endpoint/storage"
	limitrangestore "k8s.io/kubernetes/pkg/registry/core/limitrange/storage"
	nodestore "k8s.io/kubernetes/pkg/registry/core/node/storage"
	volumestore "k8s.io/kubernetes/pkg/registry/core/persistentvolume/storage"
	claimstore "k8s.io/kubernetes/pkg/registry/core/persistentvolumeclaim/storage"
	templatestore "k8s.io/kubernetes/pkg/registry/core/podtemplate/storage"
	replicationstore "k8s.io/kubernetes/pkg/registry/core/replicationcontroller/storage"
	corerest "k8s.io/kubernetes/pkg/registry/core/rest"
	accountstore "k8s.io/kubernetes/pkg/registry/core/serviceaccount/storage"
)

// coreGroup assembles /api/v1 from upstream's parts. Upstream's own assembly
// opens etcd for its address allocators and dials whatever a Node's status names.
type coreGroup struct {
	shared *Shared
	client kubernetes.Interface
}

func (coreGroup) GroupName() string { return "" }

func (g coreGroup) NewRESTStorage(enabled serverstorage.APIResourceConfigSource, options generic.RESTOptionsGetter) (genericserver.APIGroupInfo, error) {
	info, err := (&corerest.GenericConfig{EventTTL: eventTTL}).NewRESTStorage(enabled, options)
	if err != nil {
		return info, err
	}
	storage, config := info.VersionedResourcesStorageMap["v1"], g.shared.config

	pods, podsErr := g.shared.podStorage(g.client, refusingTransport{})
	services, serviceStatus, serviceProxy, servicesErr := g.shared.serviceStorage(nil, nil, refusingTransport{})
	nodes, nodesErr := nodestore.NewStorage(options, kubeletclient.KubeletClientConfig{}, refusingTransport{})
	templates, templatesErr := templatestore.NewREST(options)
	limits, limitsErr := limitrangestore.NewREST(options)
	endpoints, endpointsErr := endpointsstore.NewREST(options)
	volumes, volumeStatus, volumesErr := volumestore.NewREST(options)
	claims, claimStatus, claimsErr := claimstore.NewREST(options)
	replication, replicationErr := replicationstore.NewStorage(options)
	if err := errors.Join(podsErr, servicesErr, nodesErr, templatesErr, limitsErr, endpointsErr, volumesErr, claimsErr, replicationErr); err != nil {
		return info, err
	}
	webhooks := g.client.AdmissionregistrationV1()
	accounts, err := accountstore.NewREST(options, contextIssuer{}, config.Authentication.APIAudiences, config.Authorization.Authorizer, 0,
		pods.Pod.Store, storage["secrets"].(rest.Getter), nodes.Node.Store,
		webhooks.ValidatingWebhookConfigurations(), webhooks.MutatingWebhookConfigurations(), false, 0)
	if err != nil {
		return info, err
	}

	maps.Copy(storage, map[string]rest.Storage{
		"bindings":                      pods.LegacyBinding,
		"componentstatuses":             componentstatus.NewStorage(func() map[string]componentstatus.Server { return nil }),
		"endpoints":                     endpoints,
		"limitranges":                   limits,
		"nodes":                         nodes.Node,
		"nodes/proxy":                   nodeProxy{nodes.Proxy},
		"nodes/status":                  nodes.Status,
		"persistentvolumeclaims":        claims,
		"persistentvolumeclaims/status": claimStatus,
		"persistentvolumes":             volumes,
		"persistentvolumes/status":      volumeStatus,
		"pods":                          pods.Pod,
		"pods/attach":                   podStream{pods.Attach, "attach"},
		"pods/binding":                  pods.Binding,
		"pods/ephemeralcontainers":      pods.EphemeralContainers,
		"pods/eviction":                 eviction{pods.Eviction},
		"pods/exec":                     podStream{pods.Exec, "exec"},
		"pods/log":                      podLog{pods.Log},
		"pods/portforward":              podStream{pods.PortForward, "portforward"},
		"pods/proxy":                    ownConnecter{pods.Proxy, "pods/proxy"},
		"pods/resize":                   pods.Resize,
		"pods/status":                   pods.Status,
		"podtemplates":                  templates,
		"replicationcontrollers":        replication.Controller,
		"replicationcontrollers/scale":  replication.Scale,
		"replicationcontrollers/status": replication.Status,
		"serviceaccounts":               accounts,
		"serviceaccounts/token":         accounts.Token,
		"services":                      allocateOnHost(services),
		"services/proxy":                ownConnecter{serviceProxy, "services/proxy"},
		"services/status":               serviceStatus,
	})
	return info, nil
}
