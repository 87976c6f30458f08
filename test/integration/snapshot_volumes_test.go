package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

// formatClaimPod returns the manifest of a pod that mounts the claim "data".
func formatClaimPod(name string, readOnly bool) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
  containers: [{name: main, image: nginx, volumeMounts: [{name: data, mountPath: /data, readOnly: %t}]}]}}`, name, readOnly)
}

func TestVolumesAreCopiedOnlyWithoutWriters(t *testing.T) {
	t.Parallel()
	tenant, file, step := tenantWithDisks(t, withDisks), filepath.Join(t.TempDir(), "snapshot"), Steps(t)
	// No node matches the volume, so the helper pod stays Pending and a copy never ends.
	shared.bindNewVolume(t, tenant, "data", "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: absent, operator: Exists}]}]}}")
	waitForHelpers := func(t *testing.T, expected int) {
		Eventually(t, func() error {
			return Same(len(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace), client.HasLabels{translate.HelperLabel})), expected)
		})
	}

	step("a reader does not fail the copy, and a writer that starts during it does", func(t *testing.T) {
		tenant.Put(t, "%s", formatClaimPod("reader", true))
		Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "reader"), nil)
		snapshot := shared.shell(t).Start(t, "", program(), "snapshot", tenant.Name, file, "--volumes")
		waitForHelpers(t, 1)
		tenant.Put(t, "%s", formatClaimPod("db", false))
		Eventually(t, func() error { return Contains(snapshot.Output(), "default/db", "default/data", "--pause") })
		waitForHelpers(t, 0)
	})

	step("a pod that has the volume fails a snapshot and a clone", func(t *testing.T) {
		clone, before := freeName(t), Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "db"), nil)
		for _, args := range [][]string{{"snapshot", tenant.Name, file, "--volumes"}, {"clone", tenant.Name, clone, "--volumes"}} {
			result := trySublet(t, args...)
			Must(t, errors.Join(Same(result.Code, 1), Contains(result.Err, "default/db", "default/data", "--pause")))
		}
		_, err := os.Stat(file)
		Must(t, errors.Join(Fails(err, os.IsNotExist), Fails(shared.Get(t.Context(), Key(clone), &v1alpha1.Tenant{}), apierrors.IsNotFound),
			Same(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "db"), nil).UID, before.UID)))
	})

	step("a pause denies requests, and ends when the command is killed", func(t *testing.T) {
		snapshot := shared.shell(t).Start(t, "", program(), "snapshot", tenant.Name, file, "--volumes", "--pause")
		waitForHelpers(t, 1)
		Must(t, Fails(shared.Get(t.Context(), Key(onHost(tenant, "db")), &corev1.Pod{}), apierrors.IsNotFound))
		Refused(t, createSecret(t, tenant.Cluster), "paused")
		snapshot.Stop(syscall.SIGKILL)
		Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "db"), nil)
		Must(t, createSecret(t, tenant.Cluster))
	})

	step("a pause that a killed server left expires", func(t *testing.T) {
		before := Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "db"), nil)
		Edit(t, shared.Cluster, tenant.Name, "", func(paused *v1alpha1.Tenant) {
			metav1.SetMetaDataAnnotation(&paused.ObjectMeta, "pause.sublet.dev/abandoned", shared.clock.Now().Add(2*time.Second).Format(time.RFC3339Nano))
		})
		Await(t, shared.Cluster, tenant.Name, func(resumed *v1alpha1.Tenant) error {
			for key := range resumed.Annotations {
				if strings.HasPrefix(key, "pause.") {
					return errors.New("it has the annotation " + key)
				}
			}
			return nil
		})
		Must(t, Same(Await[corev1.Pod](t, shared.Tenant(t, tenant.Name).Cluster, "db", nil).UID, translate.OriginUID(before)))
		Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "db"), nil)
	})
}
