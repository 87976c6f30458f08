// Package gateway gives a tenant a private view of the host's API. It converts each request and
// reply, and calls the host as an identity that has rights in the tenant's namespaces only.
// The walls do not rest on conversion: a webhook on the host holds them, whoever writes.
//
// It may import api, changes, controlplane, dns, quota and translate.
package gateway
