//go:build e2e

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

const (
	// fillAsRoot and fillAsUser write what a copy could get wrong. The pod's name tells the volumes apart.
	fillAsUser = `cd /data && mkdir -p 'a dir/empty' sealed && touch sealed/file && hostname >name && head -c 3000000 /dev/urandom >'a dir/big' && ln name same &&
echo x >"$(printf 'odd\377%0150d' 0)" && ln -s /etc/passwd out && mkfifo pipe && chmod 600 name && chmod 2750 'a dir' && chmod 555 sealed && chmod 666 sealed/file`
	fillAsRoot = fillAsUser + ` && chown 999:70 name && chown -R 1000680000:0 'a dir' && chmod 4755 'a dir/big' && chown -h 33:33 out && chown 5:6 . && chmod 771 .`
	listing    = `cd /data && { find . -exec stat -c '%N %F %u:%g %a' {} +; find . -type f -exec md5sum {} + -exec stat -c '%n %h %Y' {} +; } | sort`

	restrictedUser = "securityContext: {runAsNonRoot: true, runAsUser: 1234, runAsGroup: 2345, seccompProfile: {type: RuntimeDefault}}"
	restrictedMain = "securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"
)

// runDatabase starts a StatefulSet whose pods must be on different nodes. Each notes, at its start, what it finds.
func runDatabase(t *testing.T, u *user, replicas int, pod, container, fill string) (listings []string) {
	t.Helper()
	u.Put(t, `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: %d
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {%s}}]
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}
      containers: [{name: main, image: %s, command: [sh, -c, "cat /data/name; exec sleep 1d"], volumeMounts: [{name: data, mountPath: /data}], %s}]
      %s`, replicas, claimSpec, agnhost, container, pod)
	for i := range replicas {
		name := fmt.Sprint("db-", i)
		u.ReadyPod(t, name)
		result := u.try(t, name, fill+" && "+listing)
		Must(t, Holds(result.Code == 0 && result.Err == "", "%+v", result))
		listings = append(listings, result.Out)
	}
	return listings
}

func hasDatabase(t *testing.T, s *Server, u *user, listings []string) {
	t.Helper()
	for i, want := range listings {
		name := fmt.Sprint("db-", i)
		u.ReadyPod(t, name)
		Must(t, errors.Join(Same(u.try(t, name, listing).Out, want), Same(u.kubectl(t, "logs "+name), name)))
		Await(t, u.Cluster, "data-"+name, func(claim *corev1.PersistentVolumeClaim) error { return Same(claim.Status.Phase, corev1.ClaimBound) })
	}
	Must(t, Same(s.Host.Names(t, &corev1.PodList{}, client.InNamespace(u.HostNamespace), client.HasLabels{translate.HelperLabel}), nil))
}

func copyOf(t *testing.T, s *Server, name string) *user {
	t.Helper()
	u := &user{Tenant: s.Host.Tenant(t, name), shell: Shell{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}}
	Must(t, os.WriteFile(u.shell.Kubeconfig, u.Kubeconfig, 0o600))
	Eventually(t, func() error { return u.List(t.Context(), &corev1.NamespaceList{}) })
	return u
}

// cloneWithVolumes reads a volume that is in use, which takes a pause.
func cloneWithVolumes(t *testing.T, s *Server, u *user) {
	listings, name := runDatabase(t, u, 1, "", "", fillAsRoot), "e2e-"+rand.String(6)
	defer s.DeleteTenants(t, name, u.Name)
	Must(t, Contains(s.Shell.Try(t, s.Program, "clone", u.Name, name, "--volumes").Err, "nothing was changed", "default/db-0", "--pause"))
	s.Shell.Run(t, s.Program, "clone", u.Name, name, "--volumes", "--pause")
	hasDatabase(t, s, copyOf(t, s, name), listings)
	hasDatabase(t, s, u, listings)
	overwriteAndUndo(t, s, u, listings)
}

// overwriteAndUndo overwrites a volume from a snapshot, and gets its newer data back.
func overwriteAndUndo(t *testing.T, s *Server, u *user, older []string) {
	file := filepath.Join(t.TempDir(), "snapshot")
	s.Shell.Run(t, s.Program, "snapshot", u.Name, file, "--volumes", "--pause")
	hasDatabase(t, s, u, older)
	newer := []string{u.try(t, "db-0", "echo newer >/data/newer && "+listing).Out}
	Must(t, Contains(newer[0], "newer"))

	s.Shell.Run(t, s.Program, "restore", "--overwrite", u.Name, file)
	hasDatabase(t, s, u, older)
	id, _, _ := strings.Cut(s.Shell.Run(t, s.Program, "undo-restore", u.Name), " ")
	s.Shell.Run(t, s.Program, "undo-restore", u.Name, id)
	hasDatabase(t, s, u, newer)
}

// moveDir is shared by TestMoveOut and TestMoveIn, which "make move" runs on two test beds.
func moveDir(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("SUBLET_E2E_MOVE")
	if dir == "" {
		t.Skip("run it with 'make move'")
	}
	return dir
}

// moves runs for a tenant of each mode, which gets the other.
func moves(t *testing.T, run func(t *testing.T, file, from, to string, restricted bool)) {
	dir := moveDir(t)
	t.Run("all", func(t *testing.T) {
		for from, to := range map[string]string{"Virtual": "Dedicated", "Dedicated": "Virtual"} {
			t.Run(from+" to "+to, func(t *testing.T) {
				t.Parallel()
				run(t, filepath.Join(dir, from), from, to, from == "Dedicated")
			})
		}
	})
}

func TestMoveOut(t *testing.T) {
	moveDir(t)
	s := Install(t)
	moves(t, func(t *testing.T, file, mode, _ string, restricted bool) {
		spec, pod, container, fill := "", "", "", fillAsRoot
		if restricted {
			spec, pod, container, fill = ", isolation: {podSecurity: restricted}, quota: {pods: 3, limits.cpu: 3, limits.memory: 2Gi, cpu: 1}", restrictedUser, restrictedMain, fillAsUser
		}
		u := createTenant(t, s, "mode: "+mode+spec)
		defer s.DeleteTenants(t, u.Name)
		listings := runDatabase(t, u, 2, pod, container, fill)
		runWebhook(t, u)
		isExtended(t, u)
		Must(t, Contains(s.Shell.Try(t, s.Program, "snapshot", u.Name, file, "--volumes").Err, "can write to the volume", "--pause"))
		s.Shell.Run(t, s.Program, "snapshot", u.Name, file, "--volumes", "--pause") // The restricted tenant's pods fill its quota until then.
		hasDatabase(t, s, u, listings)
		Must(t, os.WriteFile(file+".listings", []byte(strings.Join(listings, "\x00")), 0o600))
	})
}

func TestMoveIn(t *testing.T) {
	moveDir(t)
	s := Install(t)
	s.Host.Put(t, "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: other}, provisioner: rancher.io/local-path, volumeBindingMode: WaitForFirstConsumer}")
	moves(t, func(t *testing.T, file, _, mode string, restricted bool) {
		listings, err := os.ReadFile(file + ".listings")
		name := "e2e-" + rand.String(6)
		args := []string{"restore", name, file, "--mode", mode, "--trust-spec"}
		if !restricted {
			args[len(args)-1] = "--filename=" + file + ".yaml"
			err = errors.Join(err, os.WriteFile(file+".yaml", []byte("{apiVersion: sublet.dev/v1alpha1, kind: Tenant, spec: {classes: {storage: [other]}}}"), 0o600))
		}
		Must(t, err)
		defer s.DeleteTenants(t, name)
		s.Shell.Start(t, "volume of default/data-db-1", s.Program, args...).Stop(syscall.SIGKILL)
		s.Host.AwaitReason(t, name, v1alpha1.ReasonRestoring)
		s.Shell.Run(t, s.Program, args...)
		u := copyOf(t, s, name)
		hasDatabase(t, s, u, strings.Split(string(listings), "\x00"))
		isExtended(t, u)
	})
}

// runWebhook gives the tenant a CRD, an object of it, and a webhook in a pod that refuses any more.
func runWebhook(t *testing.T, u *user) {
	t.Helper()
	ca, err := pki.NewAuthority("webhook", time.Now())
	Must(t, err)
	pair, err := ca.Server([]string{"webhook.default.svc"}, time.Now())
	Must(t, err)
	u.Put(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}
---
{apiVersion: v1, kind: Secret, metadata: {name: webhook}, stringData: {cert: %q, key: %q}}
---
{apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app: webhook}, ports: [{port: 443, targetPort: 8443}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: webhook}
spec:
  selector: {matchLabels: {app: webhook}}
  template:
    metadata: {labels: {app: webhook}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: tls, secret: {secretName: webhook}}]
      containers: [{name: main, image: %s, args: [webhook, --port=8443, --tls-cert-file=/tls/cert, --tls-private-key-file=/tls/key], volumeMounts: [{name: tls, mountPath: /tls}], %s}]
      %s`, pair.Cert, pair.Key, agnhost, restrictedMain, restrictedUser)
	u.Put(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
- name: widgets.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: default, name: webhook, path: /always-deny}, caBundle: %s}
  rules: [{apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [widgets]}]`, base64.StdEncoding.EncodeToString(ca.Cert))
}

func isExtended(t *testing.T, u *user) {
	t.Helper()
	Eventually(t, func() error {
		return Contains(fmt.Sprint(u.TryApply(t.Context(), "{apiVersion: example.com/v1, kind: Widget, metadata: {name: second}}", client.DryRunAll)), "denies all requests")
	})
	Must(t, Same(u.kubectl(t, "get widgets -o name"), "widget.example.com/first"))
}
