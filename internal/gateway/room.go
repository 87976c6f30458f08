package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/time/rate"
	eventsv1 "k8s.io/api/events/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const (
	// history is about the longest that the host's store keeps old versions.
	history = 10 * time.Minute
	// smallWrite is room for a status, or for taking off a finalizer, which go through at the limit.
	smallWrite = 16 << 10
	// recountAfter is how long a count that has found the tenant full stands, unless it deletes something.
	recountAfter = 10 * time.Second
	// firstCount is the part of its limits that a tenant writes before its objects are first counted.
	firstCount = 16
)

type size struct{ objects, bytes int }

func (s size) reaches(limit size) bool { return s.objects >= limit.objects || s.bytes >= limit.bytes }

// room keeps a tenant from filling the host's store. Counting means reading all that
// the tenant has, so it is done only when what has been written since could have filled it.
type room struct {
	mu sync.Mutex
	// taken is the last count, with all that has been written since.
	taken   size
	counted time.Time
	isStale bool
	// written paces bytes, since old versions take room too.
	written *rate.Limiter
}

func (c *call) limit() size {
	return size{int(c.Spec.Limits.Objects), int(c.Spec.Limits.StoredMiB) << 20}
}

// checkRoom refuses a create, or a big update, when there is no room for it.
func (c *call) checkRoom(body string) error {
	r, limit := &c.tenant.room, c.limit()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.written == nil || r.written.Burst() != 2*limit.bytes {
		r.written = rate.NewLimiter(rate.Limit(float64(limit.bytes)/history.Seconds()), 2*limit.bytes)
	}
	switch {
	case c.r.Method == http.MethodDelete || c.info.Verb == "create" && c.subresource != "":
		return nil
	case r.written.Tokens() <= 0:
		return apierrors.NewTooManyRequests(fmt.Sprintf("the cluster writes more than its limit of %d MiB in %s; write less often, or ask the host's admin to raise spec.limits.storedMiB",
			c.Spec.Limits.StoredMiB, history), 1)
	}
	due := r.taken.reaches(limit) && (r.isStale || time.Since(r.counted) > recountAfter)
	if due || r.counted.IsZero() && r.taken.reaches(size{limit.objects / firstCount, limit.bytes / firstCount}) {
		taken, err := c.count()
		if err != nil {
			return err
		}
		r.taken, r.counted, r.isStale = taken, time.Now(), false
	}
	adds := c.info.Verb == "create" || c.isApply()
	if adds && r.taken.reaches(limit) || len(body) > smallWrite && r.taken.bytes >= limit.bytes || r.taken.bytes >= 2*limit.bytes && !strings.Contains(body, "finalizers") {
		return apierrors.NewForbidden(resourceOf(c.info), c.info.Name, fmt.Errorf(
			"the cluster has reached its limit of %d objects or %d MiB; delete some, or ask the host's admin to raise spec.limits", limit.objects, c.Spec.Limits.StoredMiB))
	}
	return nil
}

// noteWrite takes the host's answer for the size of what it has stored.
func (c *call) noteWrite(got answer) {
	r := &c.tenant.room
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !got.ok() || c.query.Has("dryRun"):
	case c.r.Method == http.MethodDelete:
		r.isStale = true
	default:
		r.written.ReserveN(time.Now(), min(len(got.body), r.written.Burst()))
		r.taken = size{r.taken.objects + 1, r.taken.bytes + len(got.body)}
		// Only a count can say that the tenant is full.
		r.isStale = r.isStale || !size{r.taken.objects - 1, r.taken.bytes - len(got.body)}.reaches(c.limit())
	}
}

// count reads the tenant's objects, as the JSON that it would get.
func (c *call) count() (total size, _ error) {
	versions := map[schema.GroupResource]string{}
	for resource := range c.gateway.resources {
		if resource.Group != eventsv1.GroupName {
			versions[resource] = "v1"
		}
	}
	for _, crd := range c.crds {
		if i := slices.IndexFunc(crd.Spec.Versions, func(version extensionsv1.CustomResourceDefinitionVersion) bool { return version.Served }); i >= 0 {
			versions[schema.ParseGroupResource(crd.Name)] = crd.Spec.Versions[i].Name
		}
	}
	for resource, version := range versions {
		list := &call{tenant: c.tenant, r: c.r.Clone(c.r.Context()), query: url.Values{"limit": {"100"}},
			info:       &request.RequestInfo{APIGroup: resource.Group, Resource: resource.Resource},
			conversion: conversion{gateway: c.gateway, state: c.state, resource: resource.String(), version: version}}
		list.r.Method, list.r.Header = http.MethodGet, http.Header{}
		scopes := c.namespaces
		if list.namespaced = c.isNamespaced(resource); !list.namespaced {
			scopes = []string{""}
		}
		for _, namespace := range scopes {
			for out, more := list.in(namespace), true; more; {
				got, err := list.ask(c.r.Context(), out)
				if err != nil {
					return total, err
				}
				items := gjson.Get(got.body, "items")
				total = size{total.objects + int(items.Get("#").Int()), total.bytes + len(items.Raw)}
				out.query.Set("continue", gjson.Get(got.body, "metadata.continue").Str)
				more = out.query.Get("continue") != ""
			}
		}
	}
	return total, nil
}
