// Package sharedlb lets many claims share a few load balancers. A balancer is a Service
// with no selector; each claim has ports on it, and EndpointSlices that lead those to
// its pods. It may import api and changes.
package sharedlb
