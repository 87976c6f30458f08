// Package syncer runs tenants' pods on the host: it copies what has to run, and
// brings back what the host makes of it. It may import api, changes, controlplane and translate.
package syncer
