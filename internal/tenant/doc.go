// Package tenant reconciles Tenants: their host namespaces, credentials and life
// cycle. It owns their conditions. It may import everything below server.
package tenant
