package kmsg

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

const (
	maxRecords = 200
	// maxRecent is how many other devices' records may come between a fault and the line that names its process.
	maxRecent = 16
)

// A history holds the classified messages of a log, with like ones folded.
type history struct {
	beforeStart bool
	// recent holds the latest events, which fold only once their process can no longer be named.
	recent  []event
	folded  []event
	omitted int
	trace   trace
}

// add takes a line, and the device that its record's properties name.
func (h *history) add(line, device string) {
	message, from := findMessage(line)
	if from == fromElsewhere {
		h.readFrame(line)
		return
	}
	for message != "" {
		var first string
		first, message = cutAtXid(message)
		if e := classifyMessage(first, from); e.origin != fromElsewhere {
			e.BeforeStart, e.Device = h.beforeStart, cmp.Or(e.Device, device)
			h.apply(&e)
			h.keep(e)
		}
		from = fromNVIDIA
	}
}

// apply lets an event tell about the earlier ones, or learn from them.
func (h *history) apply(e *event) {
	last := h.lastOn(e.Device)
	switch e.effect {
	case namesProcess:
		if lastIs(last, pageFault, ringTimeout) && last.PID == 0 {
			last.PID, last.Process = e.PID, e.Process
		}
	case addsDetail:
		if lastIs(last, pageFault) && e.PID == 0 {
			e.PID, e.Process, e.Blame, e.Explanation = last.PID, last.Process, last.Blame, last.Explanation
		}
	case resetsQueue:
		if lastIs(last, reset) && last.effect == resetsQueue && last.PID == 0 {
			last.PID, last.Process = e.PID, e.Process
		}
		h.clear(e)
	case clearsRing, clearsDevice, startsDevice, clearsAll:
		h.clear(e)
	}
	if e.origin == fromCore {
		h.followTrace(e)
	}
}

func lastIs(last *event, classes ...string) bool {
	return last != nil && slices.Contains(classes, last.Class)
}

func (h *history) clear(by *event) {
	for _, events := range [...][]event{h.folded, h.recent} {
		for i := range events {
			old := &events[i]
			if old.Cleared || !by.clears(old) {
				continue
			}
			old.Cleared = true
			if by.effect == startsDevice && old.Explanation == firmwareMissing {
				old.Harmless = true
			}
		}
	}
}

func (h *history) keep(e event) {
	if e.Class == "" {
		return
	}
	if len(h.recent) == maxRecent {
		h.fold(&h.recent[0])
		h.recent = slices.Delete(h.recent, 0, 1)
	}
	h.recent = append(h.recent, e)
}

// lastOn returns the latest amdgpu event that may concern the device.
func (h *history) lastOn(device string) *event {
	for i := len(h.recent) - 1; i >= 0; i-- {
		if e := &h.recent[i]; e.origin == fromAMD && maySameDevice(e.Device, device) {
			return e
		}
	}
	return nil
}

// maySameDevice is true when a message names no device, as many of KFD's do.
func maySameDevice(a, b string) bool { return a == b || a == "" || b == "" }

func (e *event) clears(old *event) bool {
	switch {
	case e.effect == clearsAll:
		return true
	case old.origin != e.origin || !maySameDevice(old.Device, e.Device):
		return false
	case e.effect == resetsQueue:
		return old.Explanation == queuesStuck
	}
	return e.effect == clearsDevice || e.effect == startsDevice || old.Class == ringTimeout || old.Class == reset || old.Class == pageFault
}

func (e *event) isLike(other *event) bool {
	return e.PID == other.PID && e.shape == other.shape && e.Device == other.Device && e.Process == other.Process &&
		e.BeforeStart == other.BeforeStart && e.Explanation == other.Explanation && e.Harmless == other.Harmless
}

// fold puts e last, in place of a like event whose count it takes over.
func (h *history) fold(e *event) {
	for i := len(h.folded) - 1; i >= 0; i-- {
		if e.isLike(&h.folded[i]) {
			e.Count += h.folded[i].Count
			h.folded = slices.Delete(h.folded, i, i+1)
			break
		}
	}
	if len(h.folded) == maxRecords {
		h.evict()
	}
	h.folded = append(h.folded, *e)
}

// evict drops the oldest event of a class that has more than its share, so
// that a flood of page faults does not push out the one firmware error.
func (h *history) evict() {
	var counts [len(classes)]int
	var oldest [len(classes)]int
	for i := range h.folded {
		class := slices.Index(classes[:], h.folded[i].Class)
		if counts[class] == 0 {
			oldest[class] = i
		}
		if counts[class]++; counts[class] >= maxRecords/len(classes) {
			h.omitted += h.folded[oldest[class]].Count
			h.folded = slices.Delete(h.folded, oldest[class], oldest[class]+1)
			return
		}
	}
}

// records folds what is left and returns it all.
func (h *history) records() []report.KernelRecord {
	for i := range h.recent {
		h.fold(&h.recent[i])
	}
	h.recent = nil
	records := make([]report.KernelRecord, len(h.folded))
	for i := range h.folded {
		records[i] = h.folded[i].KernelRecord
	}
	return records
}
