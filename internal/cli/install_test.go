package cli

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/action"
	helmcommon "helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
)

func renderChart(t *testing.T, namespace, given string) (string, error) {
	t.Helper()
	loaded, loadErr := loadChart()
	chosen, err := loader.LoadValues(strings.NewReader("image: x\n" + given))
	if err := errors.Join(loadErr, err); err != nil {
		t.Fatal(err)
	}
	install := action.NewInstall(action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler)))
	install.ReleaseName, install.Namespace, install.DryRunStrategy = "sublet", namespace, action.DryRunClient
	install.KubeVersion = &helmcommon.KubeVersion{Version: controlplane.KubernetesVersion}
	made, err := install.Run(loaded, chosen)
	if err != nil {
		return "", err
	}
	return made.(*helmrelease.Release).Manifest, nil
}

// Whatever the values hold stays text, in objects that the API knows.
func TestTheChartRenders(t *testing.T) {
	manifest, err := renderChart(t, v1alpha1.SystemNamespace, `
imagePullSecrets: ["a: b"]
expose: {type: Ingress, domain: tenants.example.com, ingressClassName: nginx, annotations: {a: "}\n"}}
backups: {enabled: true, className: other}
oidc: {issuerURL: "https://example.com/#x", clientID: 'a "b"'}
defaultQuota: {pods: 10, requests.cpu: 500m}
proxy: {https: "http://proxy.example.com"}
companyCA: "-----BEGIN\r\n"
monitoring: {podMonitor: true, alerts: true, dashboard: true}
tolerations: [{operator: Exists}]`)
	if err != nil {
		t.Fatal(err)
	}
	strict, kinds := serializer.NewCodecFactory(clientscheme.Scheme, serializer.EnableStrict).UniversalDeserializer(), 0
	for document := range strings.SplitSeq(strings.TrimPrefix(manifest, "---"), "\n---") {
		object, _, err := strict.Decode([]byte(document), nil, nil)
		if kinds++; err != nil && !runtime.IsNotRegisteredError(err) {
			t.Errorf("%v in %s", err, document)
		}
		if set, ok := object.(*appsv1.StatefulSet); ok {
			args := set.Spec.Template.Spec.Containers[0].Args
			if err := newServe(nil).ParseFlags(args[1:]); err != nil || !slices.Contains(args, `--oidc-client-id=a "b"`) || !slices.Contains(args, "--default-quota=pods=10") {
				t.Errorf("%v in %q", err, args)
			}
		}
	}
	if kinds != 14 {
		t.Errorf("got %d objects", kinds)
	}
	for given, cause := range map[string]string{"expose: {type: Ingress}": "needs expose.domain", "expose: {typo: x}": "typo", "storage: {size: big}": "size"} {
		if _, err := renderChart(t, v1alpha1.SystemNamespace, given); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", given, err)
		}
	}
	if _, err := renderChart(t, "other", ""); err == nil {
		t.Error("it went into another namespace")
	}
}

func TestTheChartSchedulesBackups(t *testing.T) {
	const replicas = "replicas: 3\nstore: {type: Etcd, etcd: {endpoints: [https://etcd.example.com]}}\n"
	for given, expected := range map[string]struct{ present, absent []string }{
		"":                           {present: []string{"--backup-dir=/backups", `claimName: "sublet-backups"`, "name: sublet-backups"}},
		"storage: {className: fast}": {present: []string{`Delete=false"}` + "\n" + `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: "20Gi"}}, storageClassName: "fast"}`}},
		"backups: {enabled: false}":  {present: []string{"--backup-dir=\n"}, absent: []string{"sublet-backups"}},
		replicas:                     {present: []string{"--backup-every=24h"}, absent: []string{"--backup-dir", "sublet-backups"}},
		replicas + "backups: {existingClaim: mine}": {present: []string{"--backup-dir=/backups", `claimName: "mine"`}, absent: []string{"sublet-backups"}},
	} {
		manifest, err := renderChart(t, v1alpha1.SystemNamespace, given)
		if err != nil {
			t.Errorf("%q: %v", given, err)
			continue
		}
		for _, text := range slices.Concat(expected.present, expected.absent) {
			if found := strings.Contains(manifest, text); found != slices.Contains(expected.present, text) {
				t.Errorf("%q: the manifest contains %q: %t", given, text, found)
			}
		}
	}
}
