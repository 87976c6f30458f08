// Package dns answers a tenant's pods from the tenant's caches, as the Kubernetes
// DNS specification says, and forwards other names. It imports no other Sublet package.
package dns
