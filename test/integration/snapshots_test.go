package integration

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

// freeName is for a tenant that a command will make.
func freeName(t *testing.T) string {
	t.Helper()
	name := "t-" + rand.String(8)
	t.Cleanup(func() {
		_ = shared.Delete(context.WithoutCancel(t.Context()), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}})
	})
	return name
}

func trySublet(t *testing.T, args ...string) Result {
	t.Helper()
	return shared.shell(t).Try(t, program(), args...)
}

func filled(secret *corev1.Secret) error {
	return Holds(len(secret.Data["token"]) > 0, "it has no token")
}

// furnish gives a tenant with disks what isFurnished looks for in its copy.
func furnish(t *testing.T, tenant *Tenant) {
	t.Helper()
	tenant.Put(t, "%s\n---\n%s\n---\n%s", keptSecret, widgetCRD, `{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: work}}
---
{apiVersion: v1, kind: Secret, metadata: {name: lasting, annotations: {kubernetes.io/service-account.name: default}}, type: kubernetes.io/service-account-token}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {}}}
---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: none}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: nginx}]}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: work, name: app}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: nginx}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 0
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: nginx}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: disks, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`)
	runPod(t, tenant, "web")
	provision(t, tenant, "data")
	Await(t, tenant.Cluster, "lasting", filled)
	Await[corev1.ConfigMap](t, tenant.Cluster, "work/kube-root-ca.crt", nil)
	Await(t, tenant.Cluster, "work/app", func(app *appsv1.Deployment) error { return Same(app.Status.ReadyReplicas, 1) })
	Await(t, tenant.Cluster, "once", func(job *batchv1.Job) error { return Holds(job.Status.CompletionTime != nil, "it has not finished") })
	tenant.Put(t, "%s", webhookYAML("Validating", "limitranges", "service: {namespace: default, name: nothing}"))
}

func isFurnished(t *testing.T, tenant *Tenant, class string) {
	t.Helper()
	hasKeptSecret(t, tenant.Cluster)
	Eventually(t, func() error {
		_, err := get(t, tenant.Cluster, widgetPath)
		return err
	})
	Refused(t, tenant.TryApply(t.Context(), "{apiVersion: v1, kind: LimitRange, metadata: {name: x}}"), "failed calling webhook")
	pod := tenant.ReadyPod(t, "web")
	Must(t, Same(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "web"), nil).Status.PodIP, pod.Status.PodIP))
	Await(t, tenant.Cluster, "web", func(web *corev1.Endpoints) error { return Contains(fmt.Sprint(web.Subsets), "{"+pod.Status.PodIP+" ") })
	Eventually(t, func() error { // The Job's is not among them.
		return Same(len(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace), client.MatchingFields{"status.phase": "Running"})), 2)
	})
	for own, host := range map[string]string{"web": onHost(tenant, "web"), "kubernetes": tenant.HostNamespace + "/" + v1alpha1.APIService} {
		own, host := Await[corev1.Service](t, tenant.Cluster, own, nil).Spec, Await[corev1.Service](t, shared.Cluster, host, nil).Spec
		Must(t, errors.Join(Same(own.ClusterIP, host.ClusterIP), Same(own.Ports[0].NodePort, host.Ports[0].NodePort)))
	}
	for _, published := range []string{"kube-root-ca.crt", "work/kube-root-ca.crt"} {
		Must(t, Same(Await[corev1.ConfigMap](t, tenant.Cluster, published, nil).Data["ca.crt"], string(pemOfFirst(tenant.Config.CAData))))
	}
	_, err := whoAmI(t, tenant.WithToken(t, string(Await(t, tenant.Cluster, "lasting", filled).Data["token"])))
	Must(t, errors.Join(err,
		Same(*Await[corev1.PersistentVolumeClaim](t, shared.Cluster, onHost(tenant, "data"), nil).Spec.StorageClassName, class),
		Same(*Await[appsv1.StatefulSet](t, tenant.Cluster, "db", nil).Spec.VolumeClaimTemplates[0].Spec.StorageClassName, class),
		Same(Await[batchv1.Job](t, tenant.Cluster, "once", nil).Status.Succeeded, 1)))
}

func TestSnapshotsAndClones(t *testing.T) {
	t.Parallel()
	original, file, step := tenantWithDisks(t, withDisks+", isolation: {podSecurity: privileged, network: Open}"), filepath.Join(t.TempDir(), "snapshot"), Steps(t)
	furnish(t, original)
	lasting := string(Await(t, original.Cluster, "lasting", filled).Data["token"])
	taken := trySublet(t, "snapshot", original.Name, file)
	info, err := os.Stat(file)
	Must(t, errors.Join(err, Contains(taken.Err, "default/data is left out")))
	Must(t, Same(info.Mode().Perm(), 0o600))

	step("the file has none of the tenant's credentials", func(t *testing.T) {
		plain := Shell{}.Run(t, "tar", "-xzOf", file)
		Must(t, errors.Join(Contains(plain, "hunter2"), Holds(!strings.Contains(plain, lasting) && !strings.Contains(plain, "tokenKey"), "it has")))
	})

	step("a clone has its own credentials, addresses and volumes", func(t *testing.T) {
		name := freeName(t)
		Must(t, Contains(trySublet(t, "clone", original.Name, name).Err, "default/data starts empty", "default/web has other node ports"))
		clone := shared.Tenant(t, name)
		isFurnished(t, clone, "disks")
		Must(t, errors.Join(
			Same(len(shared.Names(t, &corev1.PodList{}, client.InNamespace(clone.HostNamespace))), 2), Same(clone.Names(t, &corev1.PersistentVolumeList{}), nil),
			Same(Await[v1alpha1.Tenant](t, shared.Cluster, name, nil).Spec.Isolation.Network, v1alpha1.NetworkOpen)))
		for _, stranger := range []*Cluster{
			clone.WithToken(t, lasting), clone.WithToken(t, token(t, original, "default")),
			clone.As(t, func(config *rest.Config) {
				config.CertData, config.KeyData = original.Config.CertData, original.Config.KeyData
			}),
		} {
			Must(t, Fails(createSecret(t, stranger), apierrors.IsUnauthorized))
		}
	})

	step("a file's grants are taken only when told", func(t *testing.T) {
		name, trusted := freeName(t), freeName(t)
		Must(t, Contains(trySublet(t, "restore", name, file).Err, "classes, isolation", "--trust-spec"))
		shared.sublet(t, "restore --trust-spec "+trusted+" "+file)
		Must(t, errors.Join(
			Same(Await[v1alpha1.Tenant](t, shared.Cluster, name, nil).Spec.Isolation, v1alpha1.Isolation{PodSecurity: "baseline", Network: v1alpha1.NetworkIsolated}),
			Same(Await[v1alpha1.Tenant](t, shared.Cluster, trusted, nil).Spec.Isolation.PodSecurity, "privileged")))
	})

	step("through a pipe, onto another storage class", func(t *testing.T) {
		name, shell := freeName(t), shared.shell(t)
		shell.Stdin = shared.sublet(t, "snapshot "+original.Name+" -")
		shell.Run(t, program(), "restore", name, "-", "-f", write(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, spec: {classes: {storage: [gold]}}}"))
		isFurnished(t, shared.Tenant(t, name), "gold")
	})

	step("only --overwrite replaces a tenant, which keeps its credentials and its volume", func(t *testing.T) {
		volume := Await[corev1.PersistentVolumeClaim](t, original.Cluster, "data", nil).Spec.VolumeName
		runPod(t, original, "later")
		Must(t, Contains(trySublet(t, "restore", original.Name, file).Err, "nothing was changed", "--overwrite"))
		original.ReadyPod(t, "later")
		shared.sublet(t, "restore --overwrite "+original.Name+" "+file)
		isFurnished(t, original, "disks")
		AwaitGone[corev1.Pod](t, original.Cluster, "later")
		Await(t, original.Cluster, "data", func(claim *corev1.PersistentVolumeClaim) error {
			return errors.Join(Same(claim.Status.Phase, corev1.ClaimBound), Same(claim.Spec.VolumeName, volume))
		})
	})
}

// forge writes a snapshot of a new tenant, with a changed manifest and more keys. Its volumes are empty.
func forge(t *testing.T, of string, change func(*archive.Manifest), more map[string]string) string {
	t.Helper()
	var forged bytes.Buffer
	from, err := archive.OpenSnapshot(strings.NewReader(of))
	Must(t, err)
	manifest := from.Manifest
	change(&manifest)
	to, err := archive.NewSnapshotWriter(&forged, manifest)
	Must(t, errors.Join(err, from.Objects(to.Object)))
	for key, value := range more {
		Must(t, to.Object(key, []byte(value)))
	}
	for _, claim := range manifest.Volumes {
		Must(t, to.Volume(archive.Volume{Claim: claim}, func(add func(*tar.Header, io.Reader) error) error {
			return add(&tar.Header{Typeflag: tar.TypeDir, Name: "."}, strings.NewReader(""))
		}))
	}
	Must(t, to.Close())
	return forged.String()
}

func stored(kind, name, rest string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": %q, "metadata": {"namespace": "default", "name": %q, "uid": "1"}, %s}`, kind, name, rest)
}

const claimKey = "builtin/persistentvolumeclaims/default/data"

const storedClaim = `"spec": {"storageClassName": "gold", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}`

func TestSnapshotsFromOutside(t *testing.T) {
	t.Parallel()
	addDisks(t)
	whole, step := shared.sublet(t, "snapshot "+newTenant(t).Name+" -"), Steps(t)
	with := func(key, value string) string {
		return forge(t, whole, func(*archive.Manifest) {}, map[string]string{key: value})
	}
	withData := forge(t, whole, func(m *archive.Manifest) { m.Volumes = []archive.Claim{{Namespace: "default", Name: "data"}} },
		map[string]string{claimKey: stored("PersistentVolumeClaim", "data", storedClaim)})

	step("a bad one changes nothing", func(t *testing.T) {
		name := freeName(t)
		for cause, content := range map[string]string{
			"cut short":          whole[:len(whole)-1],
			"older":              forge(t, whole, func(m *archive.Manifest) { m.KubernetesVersion = "v1.99.0" }, nil),
			"only for Virtual":   forge(t, whole, func(m *archive.Manifest) { m.Spec.Mode = v1alpha1.ModeGateway }, nil),
			"server's to write":  with("meta/tenant", `{"format": 1}`),
			"no object has such": with("../other/builtin/secrets/default/x", stored("Secret", "x", `"data": {}`)),
			"holds a Secret":     with("builtin/pods/default/x", stored("Secret", "x", `"data": {}`)),
			"spec.containers":    with("builtin/pods/default/x", stored("Pod", "x", `"spec": {}`)),
			"spec.limits.statefulSetReplicas": with("builtin/statefulsets.apps/default/x", `{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"namespace": "default", "name": "x", "uid": "1"},
"spec": {"replicas": 2001, "selector": {"matchLabels": {"app": "x"}}, "template": {"metadata": {"labels": {"app": "x"}}, "spec": {"containers": [{"name": "main", "image": "nginx"}]}}}}`),
			"twice": forge(t, with(claimKey, stored("PersistentVolumeClaim", "data", storedClaim)), func(*archive.Manifest) {},
				map[string]string{claimKey: stored("PersistentVolumeClaim", "data", storedClaim)}),
			`"gold"`: withData,
		} {
			Must(t, Contains(trySublet(t, "restore", name, write(t, content)).Err, "nothing was changed", cause))
		}
		small := write(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, spec: {limits: {objects: 50}}}")
		Must(t, Contains(trySublet(t, "restore", name, write(t, whole), "-f", small).Err, "nothing was changed", "50 objects"))
		Must(t, Fails(shared.Get(t.Context(), Key(name), &v1alpha1.Tenant{}), apierrors.IsNotFound))
	})

	step("its pods meet the tenant's own walls, and this host's nodes", func(t *testing.T) {
		name := freeName(t)
		shared.sublet(t, "restore "+name+" "+write(t, forge(t, whole, func(m *archive.Manifest) { m.Spec.Isolation.PodSecurity = "privileged" }, map[string]string{
			"builtin/pods/default/root": stored("Pod", "root", `"spec": {"hostPID": true, "containers": [{"name": "main", "image": "nginx"}]}, "status": {"phase": "Running"}`),
			"builtin/nodes/far":         `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "far"}}`,
			"builtin/pods/default/pinned": stored("Pod", "pinned",
				`"spec": {"nodeName": "far", "nodeSelector": {"kubernetes.io/hostname": "far"}, "containers": [{"name": "main", "image": "nginx"}]}`),
		})))
		tenant := shared.Tenant(t, name)
		tenant.ReadyPod(t, "pinned")
		Await(t, tenant.Cluster, "root", func(pod *corev1.Pod) error {
			return Contains(fmt.Sprint(pod.Status.Conditions), "violates PodSecurity")
		})
		Must(t, Same(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace)), []string{onHost(tenant, "pinned")}))
	})

	step("its Services meet the hooks of the template that it is given", func(t *testing.T) {
		name := freeName(t)
		shared.Put(t, "{apiVersion: sublet.dev/v1alpha1, kind: TenantTemplate, metadata: {name: %s}, spec: {tenant: {sync: {hooks: [{name: closed, before: ToHost, resources: [services], %s}]}}}}",
			name, newHook(t, patching(t, func(*admissionv1.AdmissionRequest) string { return "deny" })))
		file := write(t, with("builtin/services/default/open", stored("Service", "open", `"spec": {"type": "NodePort", "ports": [{"port": 80}], "clusterIP": "10.0.0.99", "clusterIPs": ["10.0.0.99"]}`)))
		templated := write(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, spec: {template: "+name+"}}")
		Must(t, Contains(trySublet(t, "restore", name, file, "-f", templated).Err, "default/open", "not today"))
		Must(t, Same(shared.Names(t, &corev1.ServiceList{}, client.InNamespace("sublet-"+name)), nil))
	})

	step("a restore that is killed leaves the tenant still, and can be run again", func(t *testing.T) {
		name, gold := freeName(t), write(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, spec: {classes: {storage: [gold]}}}")
		// Nothing provisions the volume here, so it gets no further.
		shared.shell(t).Start(t, "Filling the volume", program(), "restore", name, write(t, withData), "-f", gold).Stop(syscall.SIGKILL)
		shared.AwaitReason(t, name, v1alpha1.ReasonRestoring)
		partial := Await[corev1.PersistentVolumeClaim](t, shared.Cluster, "sublet-"+name+"/"+translate.Name("default", "data"), nil)
		shared.sublet(t, "restore -f "+gold+" "+name+" "+write(t, with(claimKey, stored("PersistentVolumeClaim", "data", storedClaim))))
		tenant := shared.Tenant(t, name)
		Await(t, shared.Cluster, onHost(tenant, "data"), func(claim *corev1.PersistentVolumeClaim) error {
			return Holds(claim.UID != partial.UID, "it has kept the volume that was being filled")
		})
		Must(t, Same(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace)), nil))
	})
}

// Each file in testdata/snapshots is what a release has written, and every later one must restore it. Never change one; to add one, run
//
//	SUBLET_WRITE_FIXTURE=NAME go test -run TestStoredSnapshotsOpen ./test/integration
func TestStoredSnapshotsOpen(t *testing.T) {
	t.Parallel()
	addDisks(t)
	if name := os.Getenv("SUBLET_WRITE_FIXTURE"); name != "" {
		tenant := tenantWithDisks(t, withDisks)
		furnish(t, tenant)
		shared.sublet(t, "snapshot "+tenant.Name+" "+filepath.Join("testdata", "snapshots", name+".snapshot"))
	}
	fixtures, err := filepath.Glob("testdata/snapshots/*.snapshot")
	Must(t, errors.Join(err, Holds(len(fixtures) > 0, "there is no fixture")))
	for _, fixture := range fixtures {
		name := freeName(t)
		shared.sublet(t, "restore --trust-spec "+name+" "+fixture)
		isFurnished(t, shared.Tenant(t, name), "disks")
	}
}
