package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/sublet-dev/sublet/internal/gateway/splice"
)

// member is one of the host's watches behind one of the tenant's.
type member struct {
	namespace string
	stop      context.CancelFunc
	// startsAt is the revision from which a resumed watch across namespaces reads this member, or zero.
	startsAt uint64
	// position is the revision up to which its events have been sent, or zero while that is unknown.
	position uint64
}

// event is what a member has heard, in the tenant's names. One with no type is the member's end.
type event struct {
	from     *member
	kind     apiwatch.EventType
	object   string
	revision uint64
}

// watcher is a tenant's watch. Across namespaces, it has a member for each.
type watcher struct {
	*call
	members map[string]*member
	events  chan event
	order   *sequencer
	emit    func(event) error
	// record is set for a watch across namespaces, and resumedFrom if its client resumes.
	record      *deliveryRecord
	resumedFrom uint64
	// dropsBookmarks is set if the gateway requests bookmarks and the client does not.
	dropsBookmarks bool
}

func (c *call) watch() error {
	ctx, cancel := context.WithCancel(c.r.Context())
	defer cancel()
	c.query.Set("watch", "true")
	// Events may lie in a store of their own, with other numbers.
	if from := revision(c.query.Get("resourceVersion")); c.follows() && from != 0 && from < c.emptied && !isEvents(c.resource) && c.query.Get("sendInitialEvents") != "true" {
		return apierrors.NewResourceExpired("too old resource version: a namespace may have gone since")
	}
	w := &watcher{call: c, members: map[string]*member{}, events: make(chan event), order: newSequencer()}
	var starts map[string]uint64
	if c.namespaced && c.info.Namespace == "" {
		var err error
		if starts, err = w.startRecord(ctx); err != nil {
			return err
		}
		defer c.tenant.history.finishWatch(w.record)
	}
	// One that does not exist stands in until there is another.
	wanted := w.wanted()
	if len(wanted) == 0 {
		wanted = []string{""}
	}
	for _, namespace := range wanted {
		if got, err := w.join(ctx, namespace, starts[namespace]); err != nil {
			return err
		} else if !got.ok() {
			return c.reply(got)
		}
	}
	for _, m := range w.members {
		w.order.add(m, c.query.Get("sendInitialEvents") == "true")
	}
	if err := w.startReply(); err != nil {
		return err
	}
	w.run(ctx)
	return nil
}

// follows says that the watch is not one of the host's as it is, and changes with the tenant's namespaces.
func (c *call) follows() bool { return c.namespaced && !c.has(c.info.Namespace) }

func (w *watcher) wanted() []string {
	switch {
	case !w.follows():
		return []string{w.info.Namespace}
	case w.info.Namespace == "":
		return w.namespaces
	}
	return nil
}

// join opens the host's watch of namespace, from the revision startsAt unless that is zero.
func (w *watcher) join(ctx context.Context, namespace string, startsAt uint64) (answer, error) {
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { w.tenant.watches.Add(-1) })
	m := &member{namespace: namespace, stop: stop, startsAt: startsAt, position: startsAt}
	if w.members[namespace] = m; w.tenant.watches.Add(1) > w.Spec.Limits.Watches {
		return answer{}, apierrors.NewTooManyRequests(fmt.Sprintf("the cluster has reached its limit of %d watches, where one across namespaces counts once for each; "+
			"close some, or ask the host's admin to raise spec.limits.watches", w.Spec.Limits.Watches), 1)
	}
	out := w.in(namespace)
	if startsAt != 0 {
		out.query.Set("resourceVersion", strconv.FormatUint(startsAt, 10))
	}
	if w.record != nil {
		w.tenant.history.setPosition(w.record, namespace, startsAt)
	}
	got, body, err := w.open(ctx, out)
	if body != nil {
		go m.read(ctx, body, w.conversion, w.events)
	}
	return got, err
}

// read takes an event a line, as the host writes them.
func (m *member) read(ctx context.Context, body io.ReadCloser, c conversion, to chan<- event) {
	defer body.Close()
	for lines := bufio.NewReader(body); ; {
		e := event{from: m}
		if line, err := lines.ReadString('\n'); err == nil {
			object := gjson.Get(line, "object")
			e.kind, e.object = apiwatch.EventType(gjson.Get(line, "type").Str), object.Raw
			e.revision = revision(object.Get("metadata.resourceVersion").Str)
			if e.kind == apiwatch.Bookmark {
				e.object = splice.At(e.object, "apiVersion", splice.Text(c.ownVersion))
			} else {
				e.object = c.document(e.object, false)
			}
		}
		select {
		case to <- e:
		case <-ctx.Done():
			return
		}
		if e.kind == "" {
			return
		}
	}
}

func (w *watcher) run(ctx context.Context) {
	var due <-chan time.Time
	for err := error(nil); err == nil; {
		var ready []event
		select {
		case <-ctx.Done():
			return
		case <-w.replaced:
			err = w.regroup(ctx)
		case e := <-w.events:
			switch {
			case w.members[e.from.namespace] != e.from:
			case e.kind == "":
				return
			case e.kind == apiwatch.Error:
				_ = w.emit(e)
				return
			case w.isMissed(e):
				w.sendExpired()
				return
			default:
				if e.kind == apiwatch.Bookmark {
					w.recordBookmark(e)
				}
				ready = w.order.push(e, time.Now())
			}
		case now := <-due:
			ready, due = w.order.release(now), nil
		}
		if due == nil && w.order.waiting() {
			due = time.After(hold)
		}
		for _, e := range ready {
			err = cmp.Or(err, w.deliver(e))
		}
		if w.record != nil && len(w.members) > len(w.namespaces) {
			w.removeDrainedMembers()
		}
	}
}

// regroup follows a change of the tenant's namespaces. A new one's objects are sent as added.
func (w *watcher) regroup(ctx context.Context) error {
	if w.state = w.tenant.state.Load(); !w.namespaced {
		return nil
	}
	for _, name := range []string{"resourceVersion", "resourceVersionMatch", "sendInitialEvents"} {
		w.query.Del(name)
	}
	for _, namespace := range w.wanted() {
		if w.members[namespace] == nil {
			if got, err := w.join(ctx, namespace, 0); err != nil || !got.ok() {
				return cmp.Or(err, errUnreachable())
			}
			w.order.add(w.members[namespace], false)
		}
	}
	return nil
}

// removeDrainedMembers closes the watch of a deleted namespace only once it is past the deletion of its last object, since its stream may be late.
func (w *watcher) removeDrainedMembers() {
	for namespace, m := range w.members {
		if !w.has(namespace) && (m.position >= w.emptied || isEvents(w.resource)) && !w.order.hasPendingEvent(m) {
			m.stop()
			delete(w.members, namespace)
			w.order.remove(m)
			w.tenant.history.removeNamespace(w.record, namespace)
		}
	}
}

// isEvents is for the resources whose revisions may be those of another store.
func isEvents(resource string) bool {
	return resource == "events" || resource == "events.events.k8s.io"
}

func (w *watcher) startReply() error {
	info, flusher := w.serializer(), http.NewResponseController(w.w)
	if info.StreamSerializer == nil {
		return negotiation.NewNotAcceptableError([]string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf})
	}
	frames := streaming.NewEncoder(info.StreamSerializer.NewFrameWriter(w.w), info.StreamSerializer.Serializer)
	w.emit = func(e event) error {
		object, err := w.encode(e.object)
		if err != nil {
			return err
		}
		return errors.Join(frames.Encode(&metav1.WatchEvent{Type: string(e.kind), Object: runtime.RawExtension{Raw: object}}), flusher.Flush())
	}
	if w.w.Header().Set("Content-Type", info.MediaType); info.MediaType != runtime.ContentTypeJSON {
		w.w.Header().Set("Content-Type", info.MediaType+";stream=watch")
	}
	w.w.WriteHeader(http.StatusOK)
	_ = flusher.Flush() // If the caller has gone, the request's context ends.
	return nil
}
