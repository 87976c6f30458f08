package gateway

import (
	"maps"
	"testing"
)

func TestFindPositions(t *testing.T) {
	history, namespaces := &watchHistory{}, []string{"a", "b"}
	startWatch := func(positions map[string]uint64, sent ...uint64) *deliveryRecord {
		record := history.startWatch("pods", "", positions)
		for _, revision := range sent {
			history.recordSent(record, revision)
		}
		return record
	}
	history.finishWatch(startWatch(map[string]uint64{"a": 19, "b": 10}, 12, 19))
	startWatch(map[string]uint64{"a": 29, "b": 29}, 25, 22, 29)
	startWatch(map[string]uint64{"a": 39, "b": 39, "deleted": 35}, 32, 39)
	history.recordList("pods", 45, []string{"a"})
	for name, test := range map[string]struct {
		selectors string
		revision  uint64
		// expected is nil if the watch cannot resume.
		expected map[string]uint64
	}{
		"a revision that no record covers":    {"", 5, map[string]uint64{"a": 5, "b": 5}},
		"one namespace was behind":            {"", 12, map[string]uint64{"a": 12, "b": 10}},
		"other selectors":                     {"app=web", 12, map[string]uint64{"a": 12, "b": 12}},
		"sent before an older event":          {"", 25, nil},
		"sent after the older event":          {"", 29, map[string]uint64{"a": 29, "b": 29}},
		"a deleted namespace was not drained": {"", 39, nil},
		"a list lacked a namespace":           {"app=web", 45, map[string]uint64{"a": 45, "b": 0}},
	} {
		positions, isResumable := history.findPositions("pods", test.selectors, test.revision, namespaces)
		if isResumable != (test.expected != nil) || !maps.Equal(positions, test.expected) {
			t.Errorf("%s: got %v and isResumable=%t, expected %v", name, positions, isResumable, test.expected)
		}
	}
}

func TestEvictedRevisionsCannotResume(t *testing.T) {
	history := &watchHistory{}
	for revision := range uint64(maxFinishedRecords + 1) {
		record := history.startWatch("pods", "", map[string]uint64{"a": revision + 1})
		history.recordSent(record, revision+1)
		history.finishWatch(record)
	}
	for revision, expected := range map[uint64]bool{1: false, 2: true} {
		if _, isResumable := history.findPositions("pods", "", revision, []string{"a"}); isResumable != expected {
			t.Errorf("revision %d: got isResumable=%t", revision, isResumable)
		}
	}
	if len(history.finished) != maxFinishedRecords || len(history.active) != 0 {
		t.Errorf("got %d finished and %d active records", len(history.finished), len(history.active))
	}
}
