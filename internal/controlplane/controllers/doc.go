// Package controllers runs upstream's controllers for one tenant, each from the
// moment that the tenant first has an object for it. It may import pki.
package controllers
