// Package sandbox is the host behind "sublet up": upstream's API server, controller
// manager and scheduler on loopback, with nodes that only pretend to run pods. It
// may import controlplane, pki and store.
package sandbox
