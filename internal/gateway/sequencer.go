package gateway

import (
	"cmp"
	"maps"
	"slices"
	"time"

	apiwatch "k8s.io/apimachinery/pkg/watch"
)

// hold is how long an event waits for earlier ones from other namespaces. The host sends
// them in order, but on separate streams. A later one is still sent, but see watchHistory for resuming.
const hold = 20 * time.Millisecond

// sequencer makes one watch out of several. It does no I/O.
type sequencer struct {
	// reached has each member's newest revision, and starting those that are still sending their initial events.
	reached  map[*member]uint64
	starting map[*member]bool
	// start is the oldest bookmark that has ended a member's initial events.
	start   event
	pending []held
	sent    uint64
}

type held struct {
	event
	since time.Time
}

func newSequencer() *sequencer {
	return &sequencer{reached: map[*member]uint64{}, starting: map[*member]bool{}}
}

func (s *sequencer) add(m *member, initialEvents bool) {
	if s.reached[m] = 0; initialEvents {
		s.starting[m] = true
	}
}

func (s *sequencer) remove(m *member) {
	delete(s.reached, m)
	delete(s.starting, m)
}

// push returns the events to send now.
func (s *sequencer) push(e event, now time.Time) []event {
	switch {
	case s.starting[e.from] && e.kind != apiwatch.Bookmark:
		return []event{e}
	case s.starting[e.from]:
		if delete(s.starting, e.from); s.start.from == nil || e.revision < s.start.revision {
			s.start = e
		}
		if s.reached[e.from] = e.revision; len(s.starting) > 0 {
			return nil
		}
		s.sent = s.start.revision
		return []event{s.start}
	case len(s.reached) == 1 && len(s.pending) == 0:
		return []event{e}
	}
	s.reached[e.from] = max(s.reached[e.from], e.revision)
	s.pending = append(s.pending, held{e, now})
	return nil
}

// hasPendingEvent reports whether an event of m, other than a bookmark, has yet to be released.
func (s *sequencer) hasPendingEvent(m *member) bool {
	return slices.ContainsFunc(s.pending, func(e held) bool { return e.from == m && e.kind != apiwatch.Bookmark })
}

func (s *sequencer) waiting() bool { return len(s.pending) > 0 && len(s.starting) == 0 }

// release returns the events that have waited their time, and all from before them.
func (s *sequencer) release(now time.Time) (ready []event) {
	slices.SortStableFunc(s.pending, func(a, b held) int { return cmp.Compare(a.revision, b.revision) })
	count := 0
	for i, e := range s.pending {
		if now.Sub(e.since) >= hold {
			count = i + 1
		}
	}
	all := slices.Min(slices.Collect(maps.Values(s.reached)))
	for _, e := range s.pending[:count] {
		// A bookmark holds only once every member has got that far.
		if e.kind != apiwatch.Bookmark || s.sent < e.revision && e.revision <= all {
			ready, s.sent = append(ready, e.event), e.revision
		}
	}
	s.pending = slices.Delete(s.pending, 0, count)
	return ready
}
