// Package store keeps every tenant's objects in one etcd: a key space for each
// tenant, and one change feed for all of them. It may import fifo.
package store
