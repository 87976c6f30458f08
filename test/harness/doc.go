// Package harness is what the integration tests, the end-to-end tests and the
// benchmark share: clients, waiting, and running the sublet program.
package harness
