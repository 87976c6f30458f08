package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// readRevision returns the current revision of the host's store for the kind of list.
func (g *Gateway) readRevision(ctx context.Context, namespace string, list client.ObjectList) (uint64, error) {
	if err := g.Live.List(ctx, list, client.InNamespace(namespace), client.Limit(1)); err != nil {
		return 0, fmt.Errorf("reading the host's resourceVersion from %T in namespace %q: %w", list, namespace, err)
	}
	return revision(list.GetResourceVersion()), nil
}

// expireEarlierWatches makes the revisions from before the tenant started here unresumable, since their delivery records
// were in another process. It returns the host's revision. Events may be in a store of their own, with other revisions.
func (t *Tenant) expireEarlierWatches(ctx context.Context, namespace string) (uint64, error) {
	events, err := t.readRevision(ctx, namespace, &corev1.EventList{})
	if err != nil {
		return 0, err
	}
	t.history.expiredBefore = map[string]uint64{"events": events, "events.events.k8s.io": events}
	return t.readRevision(ctx, namespace, &corev1.LimitRangeList{})
}

func newUncertainResumeError(from uint64) *apierrors.StatusError {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d: an earlier event of another namespace may not have been delivered; list again", from))
}

// startRecord prepares a watch across namespaces. It returns the revision from which to watch each namespace on the host, if
// the client resumes. Unless it fails, the caller must pass w.record to finishWatch.
func (w *watcher) startRecord(ctx context.Context) (map[string]uint64, error) {
	selectors, positions := w.query.Get("labelSelector")+"\n"+w.query.Get("fieldSelector"), map[string]uint64{}
	if w.query.Get("sendInitialEvents") != "true" {
		w.resumedFrom = revision(w.query.Get("resourceVersion"))
	}
	if w.resumedFrom != 0 {
		var isResumable bool
		if positions, isResumable = w.tenant.history.findPositions(w.resource, selectors, w.resumedFrom, w.namespaces); !isResumable {
			return nil, newUncertainResumeError(w.resumedFrom)
		}
	}
	for namespace, position := range positions {
		if position != 0 {
			continue
		}
		if err := w.checkWasEmpty(ctx, namespace); err != nil {
			return nil, err
		}
		positions[namespace] = w.resumedFrom
	}
	// Bookmarks keep the positions of idle namespaces within the host's history. A table's column definitions come with the
	// first event, which must not be dropped.
	w.dropsBookmarks = w.query.Get("allowWatchBookmarks") != "true" && w.query.Get("sendInitialEvents") != "true" && !strings.Contains(jsonAccept(w.r), "as=Table")
	if w.dropsBookmarks {
		w.query.Set("allowWatchBookmarks", "true")
	}
	w.order.sent, w.record = w.resumedFrom, w.tenant.history.startWatch(w.resource, selectors, maps.Clone(positions))
	return positions, nil
}

// checkWasEmpty returns 410 unless namespace, of which the client may have had nothing, had no selected object at w.resumedFrom.
func (w *watcher) checkWasEmpty(ctx context.Context, namespace string) error {
	out := w.in(namespace)
	out.accept, out.query = "", url.Values{
		"labelSelector": out.query["labelSelector"], "fieldSelector": out.query["fieldSelector"], "limit": {"1"},
		"resourceVersion": {strconv.FormatUint(w.resumedFrom, 10)}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchExact)},
	}
	got, err := w.ask(ctx, out)
	if err != nil {
		return err
	}
	if !got.ok() || gjson.Get(got.body, "items.#").Int() > 0 || gjson.Get(got.body, "metadata.continue").Str != "" {
		return newUncertainResumeError(w.resumedFrom)
	}
	return nil
}

// isMissed reports whether e is from before the revision at which the client resumed, and may never have been sent to it.
func (w *watcher) isMissed(e event) bool {
	return e.kind != apiwatch.Bookmark && e.from.startsAt != 0 && e.revision <= w.resumedFrom
}

// sendExpired ends the stream with 410, which makes the client list again.
func (w *watcher) sendExpired() {
	status := newUncertainResumeError(w.resumedFrom).ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	encoded, _ := json.Marshal(status)                               // A Status always encodes.
	_ = w.emit(event{kind: apiwatch.Error, object: string(encoded)}) // The watch ends either way.
}

// recordBookmark advances the position of a member that has no event waiting in the sequencer.
func (w *watcher) recordBookmark(e event) {
	if w.record != nil && !w.order.hasPendingEvent(e.from) {
		w.advanceMember(e)
	}
}

func (w *watcher) advanceMember(e event) {
	e.from.position = max(e.from.position, e.revision)
	w.tenant.history.setPosition(w.record, e.from.namespace, e.from.position)
}

// deliver sends an event that the sequencer has released. It records it first, because the client may resume at once.
func (w *watcher) deliver(e event) error {
	if e.kind == apiwatch.Bookmark && w.dropsBookmarks {
		return nil
	}
	// A client cannot resume before the bookmark that ends the initial events.
	if w.record == nil || w.order.starting[e.from] {
		return w.emit(e)
	}
	w.tenant.history.recordSent(w.record, e.revision)
	// A member that starts at no revision first sends the existing objects as added, in any order.
	if e.kind != apiwatch.Bookmark && (e.kind != apiwatch.Added || e.from.position != 0) {
		w.advanceMember(e)
	}
	return w.emit(e)
}
