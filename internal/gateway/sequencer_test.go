package gateway

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	apiwatch "k8s.io/apimachinery/pkg/watch"
)

// Streams are late by less than the hold. Wherever the client stops, it must have had all that came before.
func TestSequencerKeepsOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		s, members, arrivals := newSequencer(), []*member{{}, {}, {}}, map[int][]event{}
		last := map[*member]int{}
		for _, m := range members {
			s.add(m, false)
		}
		var want, got []uint64
		for i := range 100 {
			e := event{from: members[random.IntN(3)], kind: apiwatch.Added, revision: uint64(i + 1)}
			if random.IntN(4) == 0 {
				e.kind = apiwatch.Bookmark
			} else {
				want = append(want, e.revision)
			}
			last[e.from] = max(last[e.from], 5*i+random.IntN(int(hold/time.Millisecond)))
			arrivals[last[e.from]] = append(arrivals[last[e.from]], e)
		}
		var resumeAt uint64
		for ms := range 600 {
			now := time.UnixMilli(int64(ms))
			for _, e := range arrivals[ms] {
				s.push(e, now)
			}
			for _, e := range s.release(now) {
				if e.revision <= resumeAt {
					t.Fatalf("%d came after %d", e.revision, resumeAt)
				}
				if resumeAt = e.revision; e.kind != apiwatch.Bookmark {
					got = append(got, e.revision)
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestSequencerEndsInitialEventsOnce(t *testing.T) {
	s, a, b, start := newSequencer(), &member{}, &member{}, time.Now()
	s.add(a, true)
	s.add(b, true)
	var got []uint64
	for _, e := range []event{
		{a, apiwatch.Added, "", 3}, {a, apiwatch.Bookmark, "", 10}, {a, apiwatch.Modified, "", 11}, {b, apiwatch.Added, "", 2}, {b, apiwatch.Bookmark, "", 12},
	} {
		for _, ready := range s.push(e, start) {
			got = append(got, ready.revision)
		}
	}
	if got = append(got, s.release(start.Add(hold))[0].revision); !slices.Equal(got, []uint64{3, 2, 10, 11}) {
		t.Fatalf("got %v", got)
	}
}
