package cli

import (
	"encoding/json"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/sublet-dev/sublet/internal/controlplane"
)

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the versions of Sublet and of its tenants' Kubernetes", Args: cobra.NoArgs}
	output := addOutputFlag(cmd, "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		versions := map[string]string{"sublet": "(devel)", "kubernetes": controlplane.KubernetesVersion, "go": runtime.Version()}
		if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
			versions["sublet"] = build.Main.Version
		}
		if output.format == "json" {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(versions)
		}
		text, err := yaml.Marshal(versions)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	return cmd
}
