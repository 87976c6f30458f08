// Package pki makes a tenant's keys and certificates. It does no I/O and
// imports no other Sublet package.
package pki
