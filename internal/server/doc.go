// Package server wires one Sublet process together. It may import every package
// but cli and sandbox.
package server
