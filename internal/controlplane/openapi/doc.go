// Package openapi serves a tenant's OpenAPI documents: the built-in ones, made
// once, with the tenant's CRDs and aggregated APIs merged in on request. It keeps
// nothing per tenant, and imports no other Sublet package.
package openapi
