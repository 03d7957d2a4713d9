package goroutine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// Offsets in the types of package sync and of the runtime that have not moved since Go 1.20. Each is checked where it is read.
const (
	mutexSema     = 4
	onceMutex     = 4
	rwWriterSema  = 8
	rwReaderSema  = 12
	groupSema     = 8
	condList      = 16
	listFirst     = 16
	channelCount  = 0
	channelSize   = 8
	pollFD        = 8
	pollReader    = 32
	pollWriter    = 40
	maxFrameWords = 512
)

// An action is what code does to a lock, a channel or the like.
type action uint8

const (
	actLock action = 1 << iota
	actUnlock
	actReadLock
	actReadUnlock
	actSend // or close
	actReceive
	actDone
	actSignal
)

// A need is a resource that a goroutine is parked on, and the action on it that would wake it.
type need struct {
	addr uint64
	ends action
}

// A Descriptor is one that a goroutine is parked on.
type Descriptor struct {
	FD      int
	Writing bool
	// Peers are those by which its own process has a socket's other end. They are for the caller to set before [Link].
	Peers []int
}

// readWait says what a parked goroutine waits for. Who can end the wait is left to [Link].
func (p *process) readWait(g *G, r record) {
	reason, _, _ := strings.Cut(g.WaitReason, " (")
	g.Wait = &report.Wait{Kind: report.WaitEvent, Object: g.WaitReason}
	switch {
	case reason == "sleep":
		g.Wait = &report.Wait{Kind: report.WaitSleep, Timed: true}
	case reason == "IO wait":
		g.Wait.Kind, g.Descriptor = report.WaitPoll, p.descriptor(g, r)
	case g.WaitReason == "select (no cases)":
		g.Wait.Object = "a select with no cases"
	case strings.HasSuffix(g.WaitReason, "(nil chan)"):
		g.Wait = &report.Wait{Kind: channelKind(reason), Object: "a nil channel", Lost: "nothing ever passes through a nil channel"}
	case len(g.Channels) > 0:
		p.channelWait(g, r, reason)
	case reason == "sync.Cond.Wait":
		list := p.findInRuntime(g, func(list uint64) bool { return p.listHas(list, r.addr) })
		p.syncWait(g, report.WaitEvent, "condition", list, condList, actSignal)
	case reason == "semacquire" || strings.HasPrefix(reason, "sync."):
		p.semaphoreWait(g, r)
	}
	p.nameLibraryWait(g)
}

func channelKind(reason string) report.WaitKind {
	switch reason {
	case "chan receive":
		return report.WaitReceive
	case "chan send":
		return report.WaitSend
	}
	return report.WaitEvent
}

func (p *process) channelWait(g *G, r record, reason string) {
	g.Wait.Kind = channelKind(reason)
	var names []string
	for sudog, n := r.waiting, 0; n < len(g.Channels); sudog, n = p.word(sudog+p.sudog.next), n+1 {
		channel := p.word(sudog + p.sudog.channel)
		if p.isTimer(channel) {
			g.Wait.Timed = true
			continue
		}
		ends := actSend
		if !p.queueHas(channel+p.channel.receivers, r.addr) {
			ends = actReceive
		}
		g.needs, names = append(g.needs, need{channel, ends}), append(names, p.channelName(g, channel))
	}
	if len(g.needs) == 0 {
		if g.Wait.Kind, g.Wait.Object = report.WaitSleep, ""; reason == "chan receive" {
			g.Wait.Detail = "on a timer's channel, which stays empty if the timer was stopped or has been drained"
		}
		return
	}
	first := g.needs[0]
	g.Wait.Address, g.Wait.Object = report.Address(first.addr), names[0]
	if len(names) > 1 {
		g.Wait.Object = fmt.Sprintf("a select on %d channels", len(names))
		return
	}
	if g.Wait.Timed {
		g.Wait.Detail = "or for a timer"
	}
	if g.Wait.Kind = report.WaitReceive; first.ends == actReceive {
		g.Wait.Kind = report.WaitSend
		if size := p.word(first.addr + channelSize); size > 0 {
			g.Wait.Detail = fmt.Sprintf("it holds %d of %d items", p.word(first.addr+channelCount), size)
		}
	}
}

// isTimer recognises the channel of a timer or ticker, which has room for one time.Time.
func (p *process) isTimer(channel uint64) bool {
	if p.word(channel+channelSize) != 1 {
		return false
	}
	fields := p.fields(p.word(channel + p.channel.element))
	return len(fields) == 3 && fields["wall"].typ != 0 && fields["loc"].typ != 0
}

// queueHas reports whether a goroutine is in the list of sudogs that a word leads to. One that is not empty is
// taken to have it past a few entries: a channel has senders and receivers at once only within one select.
func (p *process) queueHas(first, g uint64) bool {
	const few = 16
	sudog := p.word(first)
	for n := 0; n < few && sudog != 0 && p.word(sudog+p.sudog.g) != g; n++ {
		sudog = p.word(sudog + p.sudog.link)
	}
	return sudog != 0
}

// listHas reports whether addr is the list of a condition on which a goroutine waits.
func (p *process) listHas(addr, g uint64) bool {
	first, last := p.word(addr+listFirst), p.word(addr+listFirst+8)
	return p.isG(p.word(first+p.sudog.g)) && p.isG(p.word(last+p.sudog.g)) && p.word(last+p.sudog.link) == 0 && p.queueHas(addr+listFirst, g)
}

// channelName looks for a global that holds the channel among those that the waiter's code uses.
func (p *process) channelName(g *G, channel uint64) string {
	if caller := p.runtimeDepth(g); caller < len(g.Frames) {
		for _, global := range p.factsAt(g.Frames[caller].PC - 1).globals {
			if p.word(global) == channel {
				return p.objectName("channel", global, channel)
			}
		}
	}
	return p.objectName("channel", 0, channel)
}

// objectName uses the symbol of a global variable, which a stripped program lacks.
func (p *process) objectName(noun string, variable, addr uint64) string {
	if name, offset, ok := p.space.Object(variable); ok && variable != 0 {
		if name = name[strings.LastIndexByte(name, '/')+1:]; offset == 0 {
			return "the " + noun + " " + name
		}
		return fmt.Sprintf("the %s at %s+%d", noun, name, offset)
	}
	return fmt.Sprintf("the %s at %#x", noun, addr)
}

// semaphoreWait tells the users of the runtime's semaphores apart by the calls that lead there.
func (p *process) semaphoreWait(g *G, r record) {
	sudog := p.findInRuntime(g, func(sudog uint64) bool { return p.word(sudog+p.sudog.g) == r.addr && p.word(sudog+p.sudog.elem) != 0 })
	var sema uint64
	if sudog != 0 {
		sema = p.word(sudog + p.sudog.elem)
	}
	var calls []string
	for _, f := range g.Frames[:p.runtimeDepth(g)] {
		calls = append(calls, p.functionAt(f.PC-1))
	}
	switch {
	case slices.Contains(calls, "sync.(*Once).doSlow"):
		p.syncWait(g, report.WaitOnce, "sync.Once", sema, onceMutex+mutexSema, 0)
	case slices.Contains(calls, "sync.(*WaitGroup).Wait"):
		p.syncWait(g, report.WaitGroup, "wait group", sema, groupSema, actDone)
		if count := int32(p.word(sema-groupSema) >> 32); sema != 0 && count > 0 {
			g.Wait.Detail = fmt.Sprintf("its counter is %d", count)
		}
	case g.WaitReason == "sync.RWMutex.RLock":
		p.syncWait(g, report.WaitLock, "RWMutex", sema, rwReaderSema, actUnlock)
	case g.WaitReason == "sync.RWMutex.Lock":
		p.syncWait(g, report.WaitLock, "RWMutex", sema, rwWriterSema, actReadUnlock)
	case slices.Contains(calls, "sync.(*RWMutex).Lock"): // behind another writer
		p.syncWait(g, report.WaitLock, "RWMutex", sema, mutexSema, actUnlock)
	case g.WaitReason == "sync.Mutex.Lock":
		p.syncWait(g, report.WaitLock, "mutex", sema, mutexSema, actUnlock)
	}
}

// syncWait takes the address of the field that the goroutine is parked on, or 0, and that field's offset.
func (p *process) syncWait(g *G, kind report.WaitKind, noun string, field, offset uint64, ends action) {
	if g.Wait.Kind, g.Wait.Object = kind, "a "+noun; field != 0 {
		addr := field - offset
		g.Wait.Address, g.Wait.Object, g.needs = report.Address(addr), p.objectName(noun, addr, addr), []need{{addr, ends}}
	}
}

func (p *process) descriptor(g *G, r record) *Descriptor {
	poll := p.findInRuntime(g, func(poll uint64) bool {
		parked := p.word(poll+pollReader) == r.addr || p.word(poll+pollWriter) == r.addr
		return parked && p.word(poll+pollFD) < 1<<24
	})
	if poll == 0 {
		return nil
	}
	return &Descriptor{FD: int(p.word(poll + pollFD)), Writing: p.word(poll+pollWriter) == r.addr}
}

// runtimeDepth counts a goroutine's innermost frames that only implement its wait.
func (p *process) runtimeDepth(g *G) int {
	for i, f := range g.Frames {
		if !implementsWaits(p.functionAt(f.PC - 1)) {
			return i
		}
	}
	return len(g.Frames)
}

func implementsWaits(function string) bool {
	return inRuntime(function) || strings.HasPrefix(function, "sync.")
}

// findInRuntime returns the first word of the frames that implement a goroutine's wait that passes a test, or 0.
func (p *process) findInRuntime(g *G, test func(word uint64) bool) uint64 {
	for i := range p.runtimeDepth(g) {
		for _, word := range p.frameWords(g, i) {
			if word >= lowestAddress && word%8 == 0 && !g.stack.holds(word) && test(word) {
				return word
			}
		}
	}
	return 0
}

// lowestAddress is below any program's code and data.
const lowestAddress = 1 << 16

// frameWords returns the words of a frame, and the first of its caller's, where it keeps its arguments.
func (p *process) frameWords(g *G, i int) []uint64 {
	const arguments = 4 * 8
	start, end := g.Frames[i].SP, g.stack.high
	if i+1 < len(g.Frames) {
		end = min(end, g.Frames[i+1].SP+arguments)
	}
	if !g.stack.holds(start) || end < start {
		return nil
	}
	return p.words(start, min((end-start)/8, maxFrameWords))
}

func (p *process) words(addr, count uint64) []uint64 {
	words := make([]uint64, count)
	for i := range words {
		words[i] = p.word(addr + 8*uint64(i))
	}
	return words
}
