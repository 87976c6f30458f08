package pki

import clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

// Kubeconfig returns a kubeconfig with one cluster, user and context, all called name.
func Kubeconfig(name string, cluster *clientcmdapi.Cluster, user Pair) *clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.Clusters[name] = cluster
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: user.Cert, ClientKeyData: user.Key}
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	config.CurrentContext = name
	return config
}
