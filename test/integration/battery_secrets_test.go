package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	. "github.com/sublet-dev/sublet/test/harness"
)

func putSystemSecret(t *testing.T, name string, data map[string]string) {
	t.Helper()
	encoded, err := json.Marshal(data)
	Must(t, err)
	shared.Put(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: sublet-system, name: %s}, stringData: %s}", name, encoded)
}

func deleteSystemSecret(t *testing.T, name string) {
	t.Helper()
	Must(t, shared.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, Name: name}}))
}

// newValuesChart returns the fields of a chart whose ConfigMap "settings" shows the values db.user and db.password.
func newValuesChart(t *testing.T) (fields, repositorySecret string) {
	t.Helper()
	address, secret := newRepository(t, map[string][]byte{"1.0.0": chartArchive(t, "1.0.0", map[string]string{
		"templates/settings.yaml": configMapManifest("settings", "{{ .Values.db.user }}:{{ .Values.db.password }}"),
	})})
	return fmt.Sprintf("repository: 'https://%s/charts', name: shop, version: 1.0.0, secret: %s", address, secret), secret
}

func TestBatteriesFromSecrets(t *testing.T) {
	t.Parallel()
	const marker = "classified"
	step, template, secret, name := Steps(t), "p-"+rand.String(8), "values-"+rand.String(8), tenantName(t)
	putValues := func(t *testing.T, password, manifests string) {
		t.Helper()
		putSystemSecret(t, secret, map[string]string{"values": "\ufeffdb:\r\n  password: " + password + "\r\n", "manifests": manifests})
	}
	putValues(t, marker+"-${SUBLET_TENANT}", configMapManifest("license", marker+"-1"))
	chart, _ := newValuesChart(t)
	shared.Put(t, "%s", templateYAML(template, fmt.Sprintf(`tenant: {batteries: [{name: license, manifestsFrom: {secret: %s, key: manifests}},
  {name: shop, chart: {%s, values: {db: {user: shop, password: default}}, valuesFrom: {secret: %[1]s, key: values}}}]}`, secret, chart)))
	owner, neighbour := newDeveloper(t, template, ""), newDeveloper(t, "none", "")
	Eventually(t, func() error { return owner.create(t, name, "", "template: "+template+", owner: "+owner.name) })
	tenant := shared.Tenant(t, name)
	checkValues := func(t *testing.T, license, settings string) error {
		t.Helper()
		return Same([]string{configValue(t, tenant, "license"), configValue(t, tenant, "settings")}, []string{license, settings})
	}
	requireHidden := func(t *testing.T) {
		t.Helper()
		for _, resource := range []string{"tenants", "tenanttemplates"} {
			Must(t, Holds(!strings.Contains(mustGet(t, neighbour.Cluster, "/apis/sublet.dev/v1alpha1/"+resource), marker), "another user reads a secret value in %s", resource))
		}
	}

	step("the tenant gets the values, and other users do not", func(t *testing.T) {
		Must(t, checkValues(t, marker+"-1", "shop:"+marker+"-"+name))
		requireHidden(t)
	})
	step("a self-service user cannot name a Secret", func(t *testing.T) {
		batteries := "batteries: [{name: other, manifestsFrom: {secret: store-key, key: key}}]"
		Refused(t, owner.patch(t, name, "{spec: {"+batteries+"}}"), "spec.batteries")
		Refused(t, owner.patch(t, name, "{spec: {overrides: {"+batteries+"}}}"), "spec.overrides")
		Refused(t, owner.create(t, tenantName(t), "", "template: "+template+", owner: "+owner.name+", "+batteries), "spec.batteries")
	})
	step("an untrusted snapshot cannot name a Secret", func(t *testing.T) {
		restored, spec := freeName(t), shared.AwaitReason(t, name, v1alpha1.ReasonRunning).Spec
		snapshot := forge(t, shared.sublet(t, "snapshot "+newTenant(t).Name+" -"), func(manifest *archive.Manifest) { manifest.Spec = spec }, nil)
		shared.sublet(t, "restore "+restored+" "+write(t, snapshot))
		Must(t, errors.Join(Same(configValue(t, shared.Tenant(t, restored), "license"), ""), Same(shared.AwaitReason(t, restored, v1alpha1.ReasonRunning).Spec.Batteries, nil)))
	})
	step("a change to the Secret is applied", func(t *testing.T) {
		putValues(t, marker+"-2", configMapManifest("license", marker+"-2"))
		Eventually(t, func() error { return checkValues(t, marker+"-2", "shop:"+marker+"-2") })
	})
	step("an error that quotes a value stays inside the tenant", func(t *testing.T) {
		putValues(t, marker+"-2", "{apiVersion: v1, kind: ConfigMap, metadata: {name: license, labels: {key: '"+marker+" 3'}}}")
		awaitCondition(t, shared.Cluster, name, v1alpha1.ConditionProvisioned, metav1.ConditionFalse, "battery license", "kube-system/sublet-battery-errors")
		requireHidden(t)
		Await(t, tenant.Cluster, "kube-system/sublet-battery-errors", func(details *corev1.Secret) error { return Contains(string(details.Data["license"]), marker+" 3") })
	})
	step("a missing Secret is reported, and deletes nothing", func(t *testing.T) {
		deleteSystemSecret(t, secret)
		awaitCondition(t, shared.Cluster, name, v1alpha1.ConditionProvisioned, metav1.ConditionFalse, "sublet-system/"+secret+" does not exist")
		Must(t, checkValues(t, marker+"-2", "shop:"+marker+"-2"))
		putValues(t, marker+"-4", configMapManifest("license", marker+"-4"))
		shared.AwaitReason(t, name, v1alpha1.ReasonRunning)
		Must(t, checkValues(t, marker+"-4", "shop:"+marker+"-4"))
		Must(t, Fails(tenant.Get(t.Context(), Key("kube-system/sublet-battery-errors"), &corev1.Secret{}), apierrors.IsNotFound))
	})
}

func TestChartCacheRequiresCurrentCredential(t *testing.T) {
	t.Parallel()
	chart, secret := newValuesChart(t)
	spec := "batteries: [{name: shop, chart: {" + chart + ", values: {db: {user: shop}}}}]"
	shared.NewTenant(t, spec)
	Edit(t, shared.Cluster, v1alpha1.SystemNamespace+"/"+secret, "", func(secret *corev1.Secret) { secret.Data["password"] = []byte("revoked") })
	name := tenantName(t)
	shared.Put(t, tenantYAML, name, spec)
	Await(t, shared.Cluster, name, func(tenant *v1alpha1.Tenant) error {
		conditions := fmt.Sprint(tenant.Status.Conditions)
		Must(t, Holds(!strings.Contains(conditions, "Its batteries are applied"), "the chart was installed with a password that the repository rejects"))
		return Contains(conditions, "401")
	})
}
