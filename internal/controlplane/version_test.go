package controlplane

import (
	"os"
	"strings"
	"testing"
)

func TestVersionIsTheOneInGoMod(t *testing.T) {
	module, err := os.ReadFile("../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(module), "\tk8s.io/kubernetes "+KubernetesVersion+"\n") {
		t.Errorf("go.mod does not require Kubernetes %s", KubernetesVersion)
	}
}
