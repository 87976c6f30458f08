package controllers

import (
	"context"
	"time"

	"k8s.io/client-go/util/keyutil"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/certificates/cleaner"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	tokens "k8s.io/kubernetes/pkg/serviceaccount"
	"k8s.io/utils/clock"
)

const signingRequests = "certificatesigningrequests.certificates.k8s.io"

func identity() []controller {
	return []controller{
		{"service-account", []string{"namespaces", "serviceaccounts"}, func(ctx context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return serviceaccount.NewServiceAccountsController(klog.FromContext(ctx), core.ServiceAccounts(), core.Namespaces(), e.Client,
				serviceaccount.DefaultServiceAccountsControllerOptions())
		}},
		{"service-account-token", []string{"secrets"}, newTokenController},
		{"service-account-token-reissuer", []string{"secrets"}, newTokenReissuer},
		{"root-ca-publisher", []string{"namespaces", "configmaps"}, func(_ context.Context, e *Environment) (runner, error) {
			core := e.Informers.Core().V1()
			return rootcacertpublisher.NewPublisher(core.ConfigMaps(), core.Namespaces(), e.Client, e.Identity.CA.Cert)
		}},
		{"role-aggregation", []string{"clusterroles.rbac.authorization.k8s.io"}, func(_ context.Context, e *Environment) (runner, error) {
			return clusterroleaggregation.NewClusterRoleAggregation(e.Informers.Rbac().V1().ClusterRoles(), e.Client.RbacV1()), nil
		}},
		{"certificate-signing", []string{signingRequests}, newSigner},
		{"pod-certificate-cleaner", []string{"podcertificaterequests.certificates.k8s.io"}, func(_ context.Context, e *Environment) (runner, error) {
			return cleaner.NewPCRCleanerController(e.Client, e.Informers.Certificates().V1().PodCertificateRequests(), clock.RealClock{}, 30*time.Minute, 5*time.Minute), nil
		}},
		{"certificate-cleaner", []string{signingRequests}, func(_ context.Context, e *Environment) (runner, error) {
			return cleaner.NewCSRCleanerController(e.Client.CertificatesV1().CertificateSigningRequests(), e.Informers.Certificates().V1().CertificateSigningRequests()), nil
		}},
	}
}

// newTokenController fills in Secrets of the type kubernetes.io/service-account-token.
func newTokenController(ctx context.Context, e *Environment) (runner, error) {
	key, err := keyutil.ParsePrivateKeyPEM(e.Identity.TokenKey)
	if err != nil {
		return nil, err
	}
	generator, err := tokens.JWTTokenGenerator(tokens.LegacyIssuer, key)
	if err != nil {
		return nil, err
	}
	core := e.Informers.Core().V1()
	return serviceaccount.NewTokensController(klog.FromContext(ctx), core.ServiceAccounts(), core.Secrets(), e.Client,
		serviceaccount.TokensControllerOptions{TokenGenerator: generator, RootCA: e.Identity.CA.Cert})
}
