// Command sublet gives each tenant a Kubernetes cluster of its own, on one shared host.
package main

import (
	"os"

	"github.com/sublet-dev/sublet/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
