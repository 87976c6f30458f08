// Package caches gives one tenant informers that are fed by the store's change
// feed. They need no reflector and no watch, and no goroutine while nothing
// changes. It may import store and fifo.
package caches
