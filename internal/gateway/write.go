package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/generic/registry"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/gateway/splice"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (c *call) write() error {
	body, err := c.readBody()
	if err != nil {
		return err
	}
	if c.resource == namespaces && c.info.Verb == "create" {
		body = c.nameNamespace(body)
	}
	if err := c.checkRoom(body); err != nil {
		return err
	}
	settle, err := c.beginShared(body)
	if err != nil {
		return err
	}
	var got answer
	if c.r.Method == http.MethodPatch && c.contentType() == string(types.JSONPatchType) {
		got, err = c.patchHere(body)
	} else {
		got, err = c.send(c.r.Method, body)
	}
	if settle(err == nil && got.code == http.StatusCreated && !c.query.Has("dryRun")); err != nil {
		return err
	}
	c.noteWrite(got)
	return c.reply(got)
}

// send converts a body, which is a whole object unless it is a merge patch or the options of a delete.
func (c *call) send(method, body string) (answer, error) {
	out, to := c.in(c.info.Namespace), c.toHost()
	if out.method = method; method == http.MethodPatch {
		out.contentType = c.contentType()
	}
	if method == http.MethodDelete {
		out.body = to.reference(body)
		return c.ask(c.r.Context(), out)
	}
	if err := c.checkMarks(body); err != nil {
		return answer{}, err
	}
	if out.body = to.object(body); method != http.MethodPatch || c.isApply() {
		out.body = c.label(out.body, cmp.Or(c.info.Name, gjson.Get(body, "metadata.name").Str))
	}
	return c.ask(c.r.Context(), out)
}

// checkMarks refuses labels and annotations in Sublet's domain, which the tenant would never see again.
func (c *call) checkMarks(object string) (err error) {
	for _, path := range []string{"metadata.labels", "metadata.annotations"} {
		splice.At(object, path, func(marks string) string {
			return splice.Members(marks, func(key, value string) (string, string) {
				if translate.IsSublets(key) {
					err = apierrors.NewForbidden(resourceOf(c.info), c.info.Name, fmt.Errorf("%s: keys under sublet.dev, such as %s, are Sublet's own", path, key))
				}
				return key, value
			})
		})
	}
	return err
}

// label marks a whole object as the tenant's.
func (c *call) label(object, name string) string {
	// With no labels, these get their template's.
	if (c.resource == "jobs.batch" || c.resource == "replicationcontrollers") && len(gjson.Get(object, "metadata.labels").Map()) == 0 {
		return object
	}
	return splice.At(object, "metadata", func(metadata string) string {
		return splice.Upsert(metadata, "labels", func(marks string) string {
			if c.resource == namespaces {
				marks = splice.Set(marks, translate.OwnKey(corev1.LabelMetadataName), splice.Quote(name))
			}
			return splice.Set(marks, v1alpha1.TenantLabel, splice.Quote(c.Name))
		})
	})
}

// maxPatchSteps is the host's own limit.
const maxPatchSteps = 10_000

// patchHere applies a JSON patch to the tenant's view of an object. Its paths, tests and copies would mean other things on the host.
func (c *call) patchHere(body string) (got answer, _ error) {
	patch, err := jsonpatch.DecodePatch([]byte(body))
	if err != nil {
		return got, apierrors.NewBadRequest(err.Error())
	}
	if len(patch) > maxPatchSteps {
		return got, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a JSON patch has at most %d operations", maxPatchSteps))
	}
	options := jsonpatch.NewApplyOptions()
	options.AccumulatedCopySizeLimit = maxBody
	for {
		current, err := c.ask(c.r.Context(), hostRequest{method: http.MethodGet, path: c.in(c.info.Namespace).path})
		if err != nil || !current.ok() {
			return current, err
		}
		patched, err := patch.ApplyWithOptions([]byte(c.object(current.body)), options)
		if err != nil {
			return got, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", err.Error(), 0, false)
		}
		// A conflict is the caller's to hear of only if the patch names a version.
		const version = "metadata.resourceVersion"
		if got, err = c.send(http.MethodPut, string(patched)); err != nil || got.code != http.StatusConflict ||
			gjson.GetBytes(patched, version).Str != gjson.Get(current.body, version).Str || !strings.Contains(got.body, registry.OptimisticLockErrorMsg) {
			return got, err
		}
	}
}
