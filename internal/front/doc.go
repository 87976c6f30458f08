// Package front accepts connections and decides whose they are. It imports no
// other Sublet package.
package front
