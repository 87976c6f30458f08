package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"
)

// output is the value of -o.
type output struct {
	format  string
	allowed []string
}

func addOutputFlag(cmd *cobra.Command, allowed ...string) *output {
	o := &output{allowed: allowed}
	cmd.Flags().VarP(o, "output", "o", "output format: "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return o
}

func (o *output) String() string { return o.format }
func (o *output) Type() string   { return "format" }

func (o *output) Set(format string) error {
	if !slices.Contains(o.allowed, format) {
		return fmt.Errorf("choose one of %s", strings.Join(o.allowed, ", "))
	}
	o.format = format
	return nil
}

// structured reports whether the format is meant for programs.
func (o *output) structured() bool { return o.format == "json" || o.format == "yaml" }

func (o *output) print(w io.Writer, object runtime.Object) error {
	var printer printers.ResourcePrinter = &printers.YAMLPrinter{}
	if o.format == "json" {
		printer = &printers.JSONPrinter{}
	}
	return (&printers.OmitManagedFieldsPrinter{Delegate: printer}).PrintObj(object, w)
}
