package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

// writeTarget is a resource that the property test writes to.
type writeTarget struct {
	collection string
	// manifest is a valid object named "work".
	manifest     string
	subresources []string
	// fields are JSON pointers into the object.
	fields []string
}

func getWriteTargets() []writeTarget {
	const metadata = `metadata: {name: work, labels: {app: work}, annotations: {a: b}}`
	return []writeTarget{
		{"/api/v1/namespaces", `{apiVersion: v1, kind: Namespace, ` + metadata + `, spec: {finalizers: [kubernetes]}}`,
			[]string{"status", "finalize"}, []string{"/spec", "/spec/finalizers", "/status", "/metadata/labels/kubernetes.io~1metadata.name"}},
		{"/api/v1/namespaces/default/pods", `{apiVersion: v1, kind: Pod, ` + metadata + `, spec: {containers: [{name: main, image: nginx}],
			volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token, audience: "https://kubernetes.default.svc"}}]}}]}}`,
			[]string{"status", "resize", "ephemeralcontainers"},
			[]string{"/spec/volumes/0/projected/sources/0/serviceAccountToken/audience", "/spec/tolerations", "/spec/serviceAccountName", "/status"}},
		{"/api/v1/namespaces/default/secrets", `{apiVersion: v1, kind: Secret, metadata: {name: work, labels: {app: work}, annotations: {kubernetes.io/service-account.name: default}}, type: Opaque}`,
			nil, []string{"/type", "/data"}},
		{"/apis/apps/v1/namespaces/default/statefulsets", `{apiVersion: apps/v1, kind: StatefulSet, ` + metadata + `,
			spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, image: nginx}]}}}}`,
			[]string{"status", "scale"}, []string{"/spec/replicas", "/status"}},
		{"/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, ` + metadata + `,
			spec: {egress: [{to: [{podSelector: {}, namespaceSelector: {matchLabels: {a: b}}}]}]}}`,
			nil, []string{"/spec", "/spec/egress/0/to", "/spec/egress/0/to/0/namespaceSelector"}},
	}
}

// fieldEdit is a JSON patch operation that removes a field, or gives it a null, empty or zero value.
type fieldEdit struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// applyTo edits a decoded JSON value. Missing objects on the path are created; missing array elements are not.
func (e fieldEdit) applyTo(value any, keys []string) any {
	if len(keys) == 0 {
		return e.Value
	}
	if index, err := strconv.Atoi(keys[0]); err == nil {
		if elements, _ := value.([]any); index < len(elements) {
			elements[index] = e.applyTo(elements[index], keys[1:])
		}
		return value
	}
	object, key := map[string]any{}, strings.ReplaceAll(keys[0], "~1", "/")
	if existing, ok := value.(map[string]any); ok {
		object = existing
	}
	if len(keys) == 1 && e.Op == "remove" {
		delete(object, key)
	} else {
		object[key] = e.applyTo(object[key], keys[1:])
	}
	return object
}

// writeGenerator sends random writes as a Gateway tenant's admin, and counts them by verb and by subresource.
type writeGenerator struct {
	t              *testing.T
	tenant         gatewayTenant
	random         *rand.Rand
	sent, accepted map[string]int
}

func (g *writeGenerator) pickEdit(field string, values ...string) fieldEdit {
	index := g.random.IntN(len(values) + 1)
	if index == len(values) {
		return fieldEdit{Op: "remove", Path: field}
	}
	return fieldEdit{Op: "add", Path: field, Value: json.RawMessage(values[index])}
}

// pickEdits edits each of fields with a probability of one in three. Most values have the field's own type.
func (g *writeGenerator) pickEdits(fields ...string) (edits []fieldEdit) {
	for _, field := range fields {
		values := []string{"null", "{}"}
		switch path.Base(field) {
		case "finalizers", "tolerations", "to", "audiences", "ownerReferences", "managedFields", "dryRun":
			values = []string{"null", "[]"}
		case "audience", "serviceAccountName", "type", "uid", "namespace", "kubernetes.io~1metadata.name", "0":
			values = []string{"null", `""`}
		case "replicas", "expirationSeconds", "gracePeriodSeconds":
			values = []string{"null", "0"}
		}
		if g.random.IntN(3) == 0 {
			edits = append(edits, g.pickEdit(field, values...))
		}
	}
	return edits
}

func (g *writeGenerator) pickObjectEdits(target writeTarget) []fieldEdit {
	edits := g.pickEdits(target.fields[g.random.IntN(len(target.fields))], "/metadata/labels", "/metadata/annotations",
		"/metadata/"+[]string{"uid", "namespace", "finalizers", "ownerReferences", "managedFields"}[g.random.IntN(5)])
	return append(edits, g.pickEdit("/metadata/resourceVersion", "null", `""`, `"0"`, `"00"`))
}

func (g *writeGenerator) encodeEdited(manifest string, edits []fieldEdit) []byte {
	var document any
	Must(g.t, yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "\t", " ")), &document))
	for _, edit := range edits {
		document = edit.applyTo(document, strings.Split(edit.Path, "/")[1:])
	}
	encoded, err := json.Marshal(document)
	Must(g.t, err)
	return encoded
}

// send returns the response body, or nil if the write was rejected. counters name the statistics that it adds to.
func (g *writeGenerator) send(method, uri, contentType string, body []byte, counters ...string) []byte {
	padding := []string{"", " ", "\r\n"}[g.random.IntN(3)]
	response, err := g.tenant.Typed.CoreV1().RESTClient().Verb(method).RequestURI(uri).SetHeader("Content-Type", contentType).SetHeader("Accept", runtime.ContentTypeJSON).
		Body([]byte(padding + string(body) + padding)).DoRaw(g.t.Context())
	for _, counter := range append(counters, "all") {
		if g.sent[counter]++; err == nil {
			g.accepted[counter]++
		}
	}
	if err != nil {
		return nil
	}
	return response
}

func (g *writeGenerator) updateObject(target writeTarget, subresource string) {
	uri, counter := path.Join(target.collection, "work", subresource), "subresource "+cmp.Or(subresource, "none")
	readURI := uri
	if subresource == "finalize" { // It serves only PUT.
		readURI = path.Dir(uri)
	}
	current, kind := mustGet(g.t, g.tenant.Cluster, readURI), metav1.TypeMeta{}
	Must(g.t, json.Unmarshal([]byte(current), &kind))
	g.send(http.MethodPut, uri, runtime.ContentTypeJSON, g.encodeEdited(current, g.pickObjectEdits(target)), "update", counter)
	if subresource == "finalize" {
		return
	}
	jsonPatch, err := json.Marshal(g.pickObjectEdits(target))
	Must(g.t, err)
	g.send(http.MethodPatch, uri, string(types.JSONPatchType), jsonPatch, string(types.JSONPatchType), counter)
	identity := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: work}}", kind.APIVersion, kind.Kind)
	for _, patchType := range []types.PatchType{types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType} {
		g.send(http.MethodPatch, uri+"?fieldManager=generator", string(patchType), g.encodeEdited(identity, g.pickObjectEdits(target)), string(patchType), counter)
	}
}

func (g *writeGenerator) createAndDeleteObject(target writeTarget, round int) {
	name := fmt.Sprint("generated-", round)
	body := g.encodeEdited(strings.Replace(target.manifest, "name: work", "name: "+name, 1), g.pickObjectEdits(target))
	options := g.encodeEdited("{apiVersion: v1, kind: DeleteOptions}", g.pickEdits("/preconditions", "/gracePeriodSeconds", "/dryRun"))
	if round%2 == 0 {
		g.send(http.MethodPost, target.collection, runtime.ContentTypeJSON, body, "create")
		g.checkHostObjects()
		g.send(http.MethodDelete, path.Join(target.collection, name), runtime.ContentTypeJSON, options, "delete")
		return
	}
	g.send(http.MethodPatch, path.Join(target.collection, name)+"?fieldManager=generator", string(types.ApplyYAMLPatchType), body, "create by apply")
	g.checkHostObjects()
	g.send(http.MethodDelete, target.collection+"?fieldSelector=metadata.name%3D"+name, runtime.ContentTypeJSON, options, "deletecollection")
}

// checkHostObjects fails the test if the host would issue a token for its own audience to a pod or a Secret.
func (g *writeGenerator) checkHostObjects() {
	pods, secrets, inNamespace := &corev1.PodList{}, &corev1.SecretList{}, client.InNamespace(g.tenant.view.HostNamespace("default"))
	Must(g.t, errors.Join(shared.List(g.t.Context(), pods, inNamespace), shared.List(g.t.Context(), secrets, inNamespace, client.MatchingFields{"type": string(corev1.SecretTypeServiceAccountToken)})))
	Must(g.t, Same(len(secrets.Items), 0))
	for _, pod := range pods.Items {
		for _, volume := range pod.Spec.Volumes {
			for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
				if token := source.ServiceAccountToken; token != nil && !strings.HasPrefix(token.Audience, g.tenant.view.HostAudience("")) {
					g.t.Errorf("host pod %s projects a token with the audience %q", pod.Name, token.Audience)
				}
			}
		}
	}
}

func (g *writeGenerator) requestToken() {
	body := g.encodeEdited(`{apiVersion: authentication.k8s.io/v1, kind: TokenRequest, spec: {audiences: ["https://kubernetes.default.svc"]}}`,
		g.pickEdits("/spec/audiences/0", "/spec/audiences", "/spec/boundObjectRef", "/spec", "/metadata"))
	if g.random.IntN(5) == 0 {
		body = []byte([]string{"null", "{}", ""}[g.random.IntN(3)])
	}
	response := g.send(http.MethodPost, "/api/v1/namespaces/default/serviceaccounts/default/token", runtime.ContentTypeJSON, body, "subresource token")
	if response == nil {
		return
	}
	issued := &authenticationv1.TokenRequest{}
	Must(g.t, json.Unmarshal(response, issued))
	Must(g.t, Holds(issued.Status.Token != "", "the response to %s has no token", body))
	if user, err := whoAmI(g.t, shared.WithToken(g.t, issued.Status.Token)); !apierrors.IsUnauthorized(err) {
		g.t.Errorf("the token for the request %s authenticates at the host as %q: %v", body, user, err)
	}
}

// checkNamespaceVersions checks every version of the tenant's host namespaces after resourceVersion, until one has the annotation
// endKey. Reading them after each write would not do, because the reconciler restores the labels.
func checkNamespaceVersions(ctx context.Context, g gatewayTenant, resourceVersion, endKey string) error {
	expected := map[string]string{"pod-security.kubernetes.io/enforce": "baseline", "team": "a", v1alpha1.TenantLabel: g.Name, translate.ViewLabel: g.view.ID}
	_, err := watchtools.Until(ctx, resourceVersion, &cache.ListWatch{WatchFuncWithContext: shared.Typed.CoreV1().Namespaces().Watch}, func(event watch.Event) (bool, error) {
		namespace, ok := event.Object.(*corev1.Namespace)
		if !ok {
			return false, apierrors.FromObject(event.Object)
		}
		if !strings.HasPrefix(namespace.Name, g.view.NamespacePrefix()) {
			return false, nil
		}
		for key, value := range expected {
			if namespace.Labels[key] != value {
				return false, fmt.Errorf("host namespace %s lost the label %s=%s at resourceVersion %s: %v", namespace.Name, key, value, namespace.ResourceVersion, namespace.Labels)
			}
		}
		return metav1.HasAnnotation(namespace.ObjectMeta, endKey), nil
	})
	return err
}

// SUBLET_TEST_SEED selects another sequence of writes.
func TestGatewayWritesWithBlankFields(t *testing.T) {
	t.Parallel()
	const roundCount, tokensPerRound, endKey = 6, 8, "example.com/end-of-test"
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SUBLET_TEST_SEED"), "1"), 10, 64)
	Must(t, err)
	tenant, targets := shared.newGateway(t, "hostNamespace: {labels: {team: a}}"), getWriteTargets()
	g := &writeGenerator{t: t, tenant: tenant, random: rand.New(rand.NewPCG(seed, 0)), sent: map[string]int{}, accepted: map[string]int{}}
	Await[corev1.ServiceAccount](t, tenant.Cluster, "default", nil)
	for _, target := range targets {
		tenant.Put(t, "%s", g.encodeEdited(target.manifest, nil))
	}
	start, err := shared.Typed.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{Limit: 1})
	Must(t, err)
	var watcher errgroup.Group
	watcher.Go(func() error { return checkNamespaceVersions(t.Context(), tenant, start.ResourceVersion, endKey) })

	for round := range roundCount {
		for range tokensPerRound {
			g.requestToken()
		}
		for _, target := range targets {
			for _, subresource := range append([]string{""}, target.subresources...) {
				g.updateObject(target, subresource)
			}
			g.createAndDeleteObject(target, round)
		}
	}
	Edit(t, shared.Cluster, tenant.view.HostNamespace("default"), "", func(namespace *corev1.Namespace) { metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, endKey, "true") })
	Must(t, watcher.Wait())

	for _, counter := range slices.Sorted(maps.Keys(g.sent)) {
		t.Logf("seed %d, %s: %d of %d accepted", seed, counter, g.accepted[counter], g.sent[counter])
		if g.accepted[counter] == 0 {
			t.Errorf("%s: no write was accepted", counter)
		}
	}
	Must(t, Holds(2*g.accepted["all"] >= g.sent["all"], "%d of %d writes were accepted, expected at least half", g.accepted["all"], g.sent["all"]))
}
