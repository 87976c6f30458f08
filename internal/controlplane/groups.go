package controlplane

import (
	"time"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensionsserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresourcedefinition"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	aggregatorserver "k8s.io/kube-aggregator/pkg/apiserver"
	apiservicerest "k8s.io/kube-aggregator/pkg/registry/apiservice/rest"
	kubeserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	appsrest "k8s.io/kubernetes/pkg/registry/apps/rest"
	authenticationrest "k8s.io/kubernetes/pkg/registry/authentication/rest"
	authorizationrest "k8s.io/kubernetes/pkg/registry/authorization/rest"
	autoscalingrest "k8s.io/kubernetes/pkg/registry/autoscaling/rest"
	batchrest "k8s.io/kubernetes/pkg/registry/batch/rest"
	certificatesrest "k8s.io/kubernetes/pkg/registry/certificates/rest"
	coordinationrest "k8s.io/kubernetes/pkg/registry/coordination/rest"
	discoveryrest "k8s.io/kubernetes/pkg/registry/discovery/rest"
	eventsrest "k8s.io/kubernetes/pkg/registry/events/rest"
	flowcontrolrest "k8s.io/kubernetes/pkg/registry/flowcontrol/rest"
	networkingrest "k8s.io/kubernetes/pkg/registry/networking/rest"
	noderest "k8s.io/kubernetes/pkg/registry/node/rest"
	policyrest "k8s.io/kubernetes/pkg/registry/policy/rest"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	resourcerest "k8s.io/kubernetes/pkg/registry/resource/rest"
	schedulingrest "k8s.io/kubernetes/pkg/registry/scheduling/rest"
	storagerest "k8s.io/kubernetes/pkg/registry/storage/rest"
	migrationrest "k8s.io/kubernetes/pkg/registry/storagemigration/rest"
)

const eventTTL = time.Hour

// installGroups installs every API that kube-apiserver serves by default. Their
// post-start hooks, which bootstrap a single cluster, are never run.
func (s *Shared) installGroups(server *genericserver.GenericAPIServer, metrics *runtime.Scheme) error {
	client, err := kubernetes.NewForConfig(s.config.LoopbackClientConfig)
	if err != nil {
		return err
	}
	authn, authz := s.config.Authentication, s.config.Authorization.Authorizer
	kube := kubeserver.Server{GenericAPIServer: server, APIResourceConfigSource: s.config.MergedResourceConfig, RESTOptionsGetter: s.storage}
	err = kube.InstallAPIs(
		coreGroup{s, client},
		appsrest.StorageProvider{},
		eventsrest.RESTStorageProvider{TTL: eventTTL},
		authenticationGroup{authenticationrest.RESTStorageProvider{Authenticator: authn.Authenticator, APIAudiences: authn.APIAudiences}},
		authorizationrest.RESTStorageProvider{Authorizer: authz, RuleResolver: s.config.RuleResolver},
		autoscalingrest.RESTStorageProvider{},
		batchrest.RESTStorageProvider{},
		certificatesrest.RESTStorageProvider{Authorizer: authz},
		networkingrest.RESTStorageProvider{},
		policyrest.RESTStorageProvider{},
		rbacrest.RESTStorageProvider{Authorizer: authz},
		storagerest.RESTStorageProvider{},
		admissionGroup{s.admissionProvider(client)},
		schedulingrest.RESTStorageProvider{},
		coordinationrest.RESTStorageProvider{},
		noderest.RESTStorageProvider{},
		discoveryrest.StorageProvider{},
		resourcerest.RESTStorageProvider{NamespaceClient: client.CoreV1().Namespaces(), Authorizer: authz},
		struct{ kubeserver.RESTStorageProvider }{flowcontrolrest.RESTStorageProvider{}}, // Even making its hook needs informers.
		migrationrest.RESTStorageProvider{},
	)
	if err != nil {
		return err
	}

	crds, err := customresourcedefinition.NewREST(extensionsserver.Scheme, s.storage)
	if err != nil {
		return err
	}
	extensions := genericserver.NewDefaultAPIGroupInfo(extensionsv1.GroupName, extensionsserver.Scheme, metav1.ParameterCodec, extensionsserver.Codecs)
	extensions.VersionedResourcesStorageMap["v1"] = map[string]rest.Storage{
		"customresourcedefinitions":        crds,
		"customresourcedefinitions/status": customresourcedefinition.NewStatusREST(extensionsserver.Scheme, crds),
	}
	registration := apiservicerest.NewRESTStorage(aggregatorserver.DefaultAPIResourceConfigSource(), s.storage, false)
	return server.InstallAPIGroups(&extensions, &registration, metricsGroup(metrics))
}
