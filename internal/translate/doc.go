// Package translate turns a tenant's objects into their host copies, and the
// host's answers back. Its functions are pure. It may import api.
//
// The names and labels that it makes are a stored format: running pods have them.
package translate
