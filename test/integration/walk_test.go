package integration

import (
	"bufio"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	. "github.com/sublet-dev/sublet/test/harness"
)

// leastFields has what an object of each resource needs beside its name.
func leastFields(authority, host string) map[string]string {
	const (
		pod      = "{containers: [{name: main, image: nginx}]"
		template = "template: {metadata: {labels: {a: b}}, spec: " + pod + ", schedulingGates: [{name: example.com/wait}]}}"
		job      = "{suspend: true, template: {spec: " + pod + ", restartPolicy: Never}}}"
		workload = "spec: {selector: {matchLabels: {a: b}}, " + template + "}"
		matching = `matchConstraints: {resourceRules: [{apiGroups: [none], apiVersions: [v1], operations: [CREATE], resources: [none]}]}`
		roleRef  = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}"
	)
	key, _ := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	request, _ := cert.MakeCSR(key, &pkix.Name{CommonName: "x"}, nil, nil)
	return map[string]string{
		"configmaps": "", "secrets": "", "serviceaccounts": "", "namespaces": "", "nodes": "", "endpoints": "", "limitranges": "", "resourcequotas": "",
		"leases": "", "roles": "", "clusterroles": "", "mutatingwebhookconfigurations": "", "validatingwebhookconfigurations": "", "widgets": "",
		"poddisruptionbudgets": "", "networkpolicies": "", "priorityclasses": "", "resourceclaims": "spec: {}", "deviceclasses": "spec: {}", "csidrivers": "spec: {}",
		"pods": "spec: " + pod + "}", "podtemplates": template, "services": "spec: {ports: [{port: 80}]}",
		"replicationcontrollers": "spec: {replicas: 0, " + template + "}",
		"deployments":            workload, "replicasets": workload, "statefulsets": workload, "daemonsets": workload,
		"controllerrevisions": "revision: 1, data: {}", "jobs": "spec: " + job, "cronjobs": "spec: {schedule: '@yearly', jobTemplate: {spec: " + job + "}}",
		"events":                            "involvedObject: {namespace: default}",
		"persistentvolumeclaims":            "spec: {storageClassName: walk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}",
		"persistentvolumes":                 "spec: {accessModes: [ReadWriteMany], capacity: {storage: 1Mi}, csi: {driver: none, volumeHandle: x}}",
		"horizontalpodautoscalers":          "spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none}}",
		"ingresses":                         "spec: {ingressClassName: own, rules: [{host: " + host + "}]}",
		"ingressclasses":                    "spec: {controller: example.com/x}",
		"ipaddresses":                       "spec: {parentRef: {resource: services, name: x}}",
		"servicecidrs":                      "spec: {cidrs: [192.0.2.0/24]}",
		"endpointslices":                    "addressType: IPv4, endpoints: []",
		"rolebindings":                      roleRef,
		"clusterrolebindings":               roleRef,
		"storageclasses":                    "provisioner: example.com/x",
		"csinodes":                          "spec: {drivers: []}",
		"csistoragecapacities":              "storageClassName: x",
		"volumeattachments":                 "spec: {attacher: x, nodeName: x, source: {persistentVolumeName: x}}",
		"volumeattributesclasses":           "driverName: x, parameters: {a: b}",
		"runtimeclasses":                    "handler: x",
		"resourceclaimtemplates":            "spec: {spec: {}}",
		"resourceslices":                    "spec: {driver: example.com, allNodes: true, pool: {name: x, generation: 1, resourceSliceCount: 1}}",
		"devicetaintrules":                  "spec: {taint: {key: example.com/x, effect: NoSchedule}}",
		"certificatesigningrequests":        "spec: {signerName: example.com/x, usages: [client auth], request: " + base64.StdEncoding.EncodeToString(request) + "}",
		"clustertrustbundles":               fmt.Sprintf("spec: {trustBundle: %q}", authority),
		"podcertificaterequests":            "spec: {signerName: example.com/x, podName: x, podUID: x, serviceAccountName: x, serviceAccountUID: x, nodeName: x, nodeUID: x, stubPKCS10Request: " + base64.StdEncoding.EncodeToString(derOf(request)) + "}",
		"flowschemas":                       "spec: {priorityLevelConfiguration: {name: x}}",
		"prioritylevelconfigurations":       "spec: {type: Limited, limited: {limitResponse: {type: Reject}}}",
		"storageversionmigrations":          "spec: {resource: {group: '', resource: podtemplates}}",
		"validatingadmissionpolicies":       "spec: {" + matching + ", validations: [{expression: 'true'}]}",
		"validatingadmissionpolicybindings": "spec: {policyName: x, validationActions: [Deny]}",
		"mutatingadmissionpolicies":         "spec: {" + matching + ", reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: \"remove\", path: \"/x\"}]'}}]}",
		"mutatingadmissionpolicybindings":   "spec: {policyName: x}",
		"apiservices":                       "spec: {group: walk.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}",
		"customresourcedefinitions":         "spec: {group: walk.example.com, scope: Cluster, names: {plural: gadgets, kind: Gadget}, versions: [{name: v2, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}]}",
	}
}

func derOf(encoded []byte) []byte {
	block, _ := pem.Decode(encoded)
	return block.Bytes
}

// walked is one resource in discovery, and the object that the walk makes of it.
type walked struct {
	metav1.APIResource
	version, name string
	subresources  []metav1.APIResource
}

func (w walked) collection() string {
	root := "/apis/" + w.version
	if w.version == "v1" {
		root = "/api/v1"
	}
	if w.Namespaced {
		root += "/namespaces/default"
	}
	return root + "/" + w.Name
}

func discovered(t *testing.T, tenant *Tenant) (all []walked) {
	t.Helper()
	_, lists, err := tenant.Typed.Discovery().ServerGroupsAndResources()
	Must(t, err)
	special := map[string]string{"ipaddresses": "192.0.2.7", "apiservices": "v1.walk.example.com", "customresourcedefinitions": "gadgets.walk.example.com"}
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if !strings.Contains(resource.Name, "/") && slices.Contains(resource.Verbs, "list") {
				w := walked{APIResource: resource, version: list.GroupVersion, name: cmp.Or(special[resource.Name], "walked")}
				w.subresources = slices.DeleteFunc(slices.Clone(list.APIResources), func(sub metav1.APIResource) bool { return !strings.HasPrefix(sub.Name, resource.Name+"/") })
				all = append(all, w)
			}
		}
	}
	return all
}

// One tenant makes an object of every resource. The other, which has the same
// namespaces and CRD, finds none of them by any verb on any resource or subresource.
func TestNoResourceCrossesTenants(t *testing.T) {
	t.Parallel()
	specs := map[string]string{"Virtual": "nodes: {show: All, scheduler: Tenant}", "Gateway": "mode: Gateway, classes: {storage: [walk]}"}
	for ownerMode, owner := range specs {
		for otherMode, other := range specs {
			t.Run(ownerMode+" from "+otherMode, func(t *testing.T) {
				t.Parallel()
				walk(t, shared.NewTenant(t, owner), shared.NewTenant(t, other))
			})
		}
	}
}

// needsVirtual is for what a Gateway tenant cannot do to anyone's objects.
func needsVirtual(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "a Gateway tenant cannot do this")
}

func walk(t *testing.T, owner, other *Tenant) {
	t.Helper()
	for _, tenant := range []*Tenant{owner, other} {
		tenant.Put(t, "%s\n    subresources: {status: {}}\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}", widgetCRD)
	}
	resources := discovered(t, owner)
	watches := map[string]io.ReadCloser{}
	for _, w := range resources {
		if slices.Contains(w.Verbs, "watch") {
			stream, err := other.Typed.CoreV1().RESTClient().Get().RequestURI(w.collection()+"?watch=true&labelSelector=walk").SetHeader("Accept", "application/json").Stream(t.Context())
			Must(t, err)
			defer stream.Close()
			watches[w.collection()] = stream
		}
	}
	create := func(tenant *Tenant, label string) (refused []string) {
		made, fields := map[string]bool{}, leastFields(string(pemOfFirst(owner.Config.CAData)), tenant.Name+".example.com")
		for _, w := range resources {
			extra, known := fields[w.Name]
			if !slices.Contains(w.Verbs, "create") || made[w.Name] || w.version == "events.k8s.io/v1" { // These are views of another.
				continue
			}
			made[w.Name] = true
			Must(t, Holds(known, "the test needs an example of %s", w.Name))
			body := fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {walk: %s}}, %s}", w.version, w.Kind, w.name, label, extra)
			if err := tenant.Typed.CoreV1().RESTClient().Post().AbsPath(w.collection()).SetHeader("Content-Type", "application/yaml").Body([]byte(body)).Do(t.Context()).Error(); needsVirtual(err) {
				refused = append(refused, w.collection())
			} else if err != nil {
				t.Errorf("%s: %v", w.Name, err)
			}
		}
		return refused
	}
	refused := create(owner, "owner")

	for _, w := range resources {
		Must(t, Holds(!strings.Contains(mustGet(t, other.Cluster, w.collection()), `"walk":`), "%s lists the owner's object", w.collection()))
		object := w.collection() + "/" + w.name
		reach(t, other, w, w.APIResource, object)
		for _, sub := range w.subresources {
			reach(t, other, w, sub, object+strings.TrimPrefix(sub.Name, w.Name))
		}
		if slices.Contains(w.Verbs, "deletecollection") {
			err := other.Typed.CoreV1().RESTClient().Delete().RequestURI(w.collection() + "?labelSelector=walk").Do(t.Context()).Error()
			Must(t, Holds(err == nil || needsVirtual(err), "%s: %v", w.collection(), err))
		}
		if slices.Contains(w.Verbs, "create") && !slices.Contains(refused, w.collection()) {
			stored := mustGet(t, owner.Cluster, object)
			Must(t, errors.Join(Contains(stored, `"walk":"owner"`), Holds(!strings.Contains(stored, "deletionTimestamp"), "%s is being deleted", object)))
		}
	}

	// The first thing that each of the other's watches hears of is its own object.
	for _, collection := range create(other, "other") {
		delete(watches, collection)
	}
	for collection, stream := range watches {
		first, err := bufio.NewReader(stream).ReadString('\n')
		Must(t, errors.Join(err, Holds(strings.Contains(first, `"walk":"other"`), "%s: %s", collection, first)))
	}
}

func pemOfFirst(bundle []byte) []byte {
	block, _ := pem.Decode(bundle)
	return pem.EncodeToMemory(block)
}

// reach tries each verb of a resource or subresource on an object that the tenant must not have.
func reach(t *testing.T, tenant *Tenant, w walked, resource metav1.APIResource, path string) {
	t.Helper()
	if resource.Name == "nodes/proxy" {
		path += "/metrics" // Other paths are refused for any node.
	}
	methods := map[string]string{"get": http.MethodGet, "update": http.MethodPut, "patch": http.MethodPatch, "delete": http.MethodDelete}
	version := w.version
	if resource.Name != w.Name {
		methods["create"] = http.MethodPost
		if resource.Version != "" {
			version = strings.TrimPrefix(resource.Group+"/"+resource.Version, "/")
		}
	}
	for verb, method := range methods {
		if !slices.Contains(resource.Verbs, verb) {
			continue
		}
		// An update of a missing object would, for some resources, make one. With a UID it cannot.
		body := fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"name": %q, "uid": "x", "resourceVersion": "1"}, "target": {"name": "x"}}`, version, resource.Kind, w.name)
		request := tenant.Typed.CoreV1().RESTClient().Verb(method).AbsPath(path).SetHeader("Content-Type", "application/json")
		switch method {
		case http.MethodPatch:
			request.SetHeader("Content-Type", string(types.MergePatchType)).Body([]byte(`{"metadata": {"labels": {"walk": "changed"}}}`))
		case http.MethodPut, http.MethodPost:
			request.Body([]byte(body))
		}
		// A Service that does not exist has no endpoints, which is what upstream says first.
		err := request.Do(t.Context()).Error()
		if !apierrors.IsNotFound(err) && !needsVirtual(err) && !regexp.MustCompile(`Precondition failed: UID|no endpoints available`).MatchString(fmt.Sprint(err)) {
			t.Errorf("%s %s: got %v, want not found", method, path, err)
		}
	}
}
