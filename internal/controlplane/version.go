package controlplane

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/version"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/component-base/compatibility"
)

// KubernetesVersion is the release of k8s.io/kubernetes in go.mod.
const KubernetesVersion = "v1.37.4"

func processVersion() compatibility.EffectiveVersion {
	return servercompatibility.DefaultComponentGlobalsRegistry.EffectiveVersionFor(compatibility.DefaultKubeComponent)
}

// ServedVersion is what this process's clusters say that they are.
func ServedVersion() string { return TrueVersion(processVersion()).Info().GitVersion }

// Emulate gives every cluster of this process the APIs and features of an earlier minor version. Call it before NewShared.
func Emulate(minor string) error {
	flags, registry := pflag.NewFlagSet("", pflag.ContinueOnError), servercompatibility.DefaultComponentGlobalsRegistry
	registry.AddFlags(flags)
	if err := cmp.Or(flags.Set("emulated-version", minor), registry.Set(), errors.Join(registry.Validate()...)); err != nil {
		return fmt.Errorf("this image, of Kubernetes %s, cannot run %s: %w", KubernetesVersion, minor, err)
	}
	return nil
}

// TrueVersion makes /version name the release. Without linker flags, which
// "go install" cannot pass, upstream reports v0.0.0, and Helm charts check it.
func TrueVersion(v compatibility.EffectiveVersion) compatibility.EffectiveVersion {
	return trueVersion{v}
}

type trueVersion struct{ compatibility.EffectiveVersion }

func (v trueVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion, info.GitCommit = KubernetesVersion, ""
	if emulated := v.EmulationVersion(); emulated.Minor() != v.BinaryVersion().Minor() {
		// Charts and kubectl read these, and not the fields that upstream has for emulation.
		info.GitVersion, info.Minor = fmt.Sprintf("v%d.%d.0+emulated", emulated.Major(), emulated.Minor()), info.EmulationMinor
	}
	return info
}
