// Package cli is the sublet command, one file a command. Apart from up and serve,
// each is a thin client of the host's API.
package cli
