package gateway

import (
	"math"
	"slices"
	"sync"
)

// A client resumes a watch from the last revision that it received, and expects to have had every event up to it. One host
// watch guarantees that. A watch across namespaces merges one host watch per namespace, and any of them can be late by any
// time. So the gateway records how far each namespace had been delivered, and a resumed watch verifies the rest.

// maxFinishedRecords bounds the records of lists, and of watches that have ended, per tenant.
const maxFinishedRecords = 256

// deliveryRecord describes what one watch, or a series of lists, has sent for a resource across namespaces.
type deliveryRecord struct {
	resource string
	// selectors are those of a watch. The record of lists applies to any selectors.
	selectors string
	isList    bool
	// first and last bound the revisions that were sent. Both are zero until one is.
	first, last uint64
	// unorderedUntil is the newest revision that was sent before an older one, which the client may not have received.
	unorderedUntil uint64
	// positions has, by namespace, the revision up to which all events were sent. It is zero or absent where that is unknown.
	positions map[string]uint64
}

func (r *deliveryRecord) addRevision(revision uint64) {
	if r.first == 0 || revision < r.first {
		r.first = revision
	}
	r.last = max(r.last, revision)
}

// watchHistory has one tenant's delivery records. Its mutex guards their fields too.
type watchHistory struct {
	mu sync.Mutex
	// finished is ordered from the least recently used record.
	active, finished []*deliveryRecord
	// expiredBefore has, by resource, the revision below which records have been evicted.
	expiredBefore map[string]uint64
}

// recordList notes that a list as of revision covered namespaces.
func (h *watchHistory) recordList(resource string, revision uint64, namespaces []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	index := slices.IndexFunc(h.finished, func(record *deliveryRecord) bool {
		return record.isList && record.resource == resource && len(record.positions) == len(namespaces) &&
			!slices.ContainsFunc(namespaces, func(namespace string) bool { return record.positions[namespace] == 0 })
	})
	var record *deliveryRecord
	if index >= 0 {
		record = h.finished[index]
		h.finished = slices.Delete(h.finished, index, index+1)
	} else {
		record = &deliveryRecord{resource: resource, isList: true, positions: make(map[string]uint64, len(namespaces))}
		for _, namespace := range namespaces {
			record.positions[namespace] = math.MaxUint64
		}
	}
	record.addRevision(revision)
	h.addFinished(record)
}

// startWatch returns the record of a new watch, which must be passed to finishWatch. It takes ownership of positions.
func (h *watchHistory) startWatch(resource, selectors string, positions map[string]uint64) *deliveryRecord {
	h.mu.Lock()
	defer h.mu.Unlock()
	record := &deliveryRecord{resource: resource, selectors: selectors, positions: positions}
	h.active = append(h.active, record)
	return record
}

func (h *watchHistory) finishWatch(record *deliveryRecord) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.active = slices.DeleteFunc(h.active, func(other *deliveryRecord) bool { return other == record })
	if record.last != 0 {
		h.addFinished(record)
	}
}

func (h *watchHistory) addFinished(record *deliveryRecord) {
	if h.finished = append(h.finished, record); len(h.finished) <= maxFinishedRecords {
		return
	}
	if h.expiredBefore == nil {
		h.expiredBefore = map[string]uint64{}
	}
	oldest := h.finished[0]
	h.expiredBefore[oldest.resource] = max(h.expiredBefore[oldest.resource], oldest.last+1)
	h.finished = slices.Delete(h.finished, 0, 1)
}

// recordSent notes that the watch of record is about to send revision to its client.
func (h *watchHistory) recordSent(record *deliveryRecord, revision uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if revision < record.last {
		record.unorderedUntil = record.last
	}
	record.addRevision(revision)
}

// setPosition notes that the watch of record has no unsent event of namespace up to revision.
func (h *watchHistory) setPosition(record *deliveryRecord, namespace string, revision uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	record.positions[namespace] = revision
}

// removeNamespace notes that the watch of record has sent the last event of a deleted namespace.
func (h *watchHistory) removeNamespace(record *deliveryRecord, namespace string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(record.positions, namespace)
}

// findPositions returns, for each of namespaces, the revision up to which a client that resumes from revision is known to have
// had its events, or zero if there is none. The client cannot be identified, so every record that covers revision counts.
// namespaces must be sorted. isResumable is false if the client may have missed an event that cannot be looked up.
func (h *watchHistory) findPositions(resource, selectors string, revision uint64, namespaces []string) (positions map[string]uint64, isResumable bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if revision < h.expiredBefore[resource] {
		return nil, false
	}
	positions = make(map[string]uint64, len(namespaces))
	for _, namespace := range namespaces {
		positions[namespace] = revision
	}
	for _, record := range slices.Concat(h.active, h.finished) {
		if record.resource != resource || !record.isList && record.selectors != selectors || revision < record.first || revision > record.last {
			continue
		}
		if revision <= record.unorderedUntil {
			return nil, false
		}
		for namespace, position := range record.positions {
			if _, exists := slices.BinarySearch(namespaces, namespace); !exists && position < revision {
				return nil, false
			}
		}
		for _, namespace := range namespaces {
			positions[namespace] = min(positions[namespace], record.positions[namespace])
		}
	}
	return positions, true
}
