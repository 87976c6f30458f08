// Package controlplane is Kubernetes for many clusters at once. Shared holds
// upstream's request handlers, built once; a Cluster holds one tenant's state,
// and travels in each request's context.
//
// It reaches the host only through Host. It may import api, pki, quota and store.
package controlplane
