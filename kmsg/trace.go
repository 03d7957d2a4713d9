package kmsg

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

// traceLines is how far below its first line an oops or a lockup may have a frame.
const traceLines = 120

// A trace is an oops or a lockup whose stack may still be coming.
type trace struct {
	header    event
	linesLeft int
}

// driverFrame fits a line of a stack in the modules of AMD's and NVIDIA's drivers, unless "?" marks it as a stale word.
var driverFrame = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(\? )?([\w.]+)\+0x[0-9a-f]+/0x[0-9a-f]+ \[(amdgpu|amdkfd|amdttm|amd_sched|amdkcl|nvidia\w*)[] ]`)
})

// followTrace takes a message of the kernel's core, each of which starts or ends a trace.
func (h *history) followTrace(e *event) {
	const headerLines = 8
	switch {
	case e.effect == opensOops && h.trace.header.effect == opensOops && h.trace.linesLeft > traceLines-headerLines:
		// "Oops:" comes a few lines under the "BUG:" that says more.
	case e.effect == opensOops || e.effect == opensLockup:
		h.trace = trace{header: *e, linesLeft: traceLines}
	default:
		h.trace = trace{}
	}
}

// readFrame makes a record of the open trace if this line shows it in a GPU's driver.
func (h *history) readFrame(line string) {
	if h.trace.linesLeft == 0 {
		return
	}
	h.trace.linesLeft--
	match := driverFrame().FindStringSubmatch(line)
	if match == nil || match[1] != "" {
		return
	}
	e := h.trace.header
	h.trace = trace{}
	e.Explanation = "The kernel crashed in the GPU's driver, which may hang every later call until the machine is restarted."
	if e.effect == opensLockup {
		e.Explanation = "A CPU has been stuck in the GPU's driver for many seconds."
		if n := len(h.recent); n > 0 && h.recent[n-1].Message == e.Message {
			h.recent = slices.Delete(h.recent, n-1, n)
		}
	}
	e.Class, e.Blame = driver, report.BlameMachine
	e.Message = strings.ToValidUTF8(e.Message[:min(len(e.Message), maxMessage/2)], "") + " in " + match[2][:min(len(match[2]), maxMessage/4)] + " [" + match[3] + "]"
	e.shape = shapeOf(wordsOf(e.Message))
	h.keep(e)
}
