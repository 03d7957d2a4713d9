package cudadump

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// The offsets of fields in the rows of each table.
const (
	gridID, gridEntry, gridStatus, gridSize, gridBlockSize = 0, 24, 64, 72, 84
	smException, smErrorPCValid, smErrorPC, smDetail       = 8, 12, 16, 40 // since driver 555; the last since 580
	blockGrid, blockIndex                                  = 0, 8
	warpErrorPC, warpActive, warpBroken, warpErrorPCValid  = 0, 16, 20, 24
	threadPC, threadLane, threadIndex, threadException     = 0, 16, 20, 32
	callReturn, callLevel                                  = 8, 16
)

// The states of a launch that has started and not ended.
const gridActive, gridSleeping = 2, 3

const (
	maxLaunches = 1024
	maxCalls    = 64
	// maxPlaces bounds the distinct stacks that are named. Further threads share one group with no frames.
	maxPlaces = 1 << 14
)

// A census sorts a dump's threads by launch and by where they stand.
type census struct {
	file     *file
	code     *code
	launches []*launch
	byID     map[launchID]*launch
	places   int
}

type launchID struct {
	device uint32
	grid   uint64
}

// A place is a thread's state as the dump has it. Many places make one group.
type place struct {
	pc uint64
	// returns holds the return addresses, innermost first, as 8 bytes each.
	returns   string
	exception exception
	// exact says that pc is the instruction that faulted, and not the next one to run.
	exact bool
}

func newCensus(f *file) *census {
	return &census{file: f, code: &code{file: f}, byID: map[launchID]*launch{}}
}

func triple(row []byte) report.Size {
	return report.Size{int(le.Uint32(row)), int(le.Uint32(row[4:])), int(le.Uint32(row[8:]))}
}

func (c *census) readGrids() {
	for _, table := range c.file.sections[gridSection] {
		for _, row := range c.file.rows(table) {
			l := c.launch(launchID{table.row, le.Uint64(row[gridID:])})
			status := le.Uint32(row[gridStatus:])
			l.name, l.running = c.code.kernelAt(le.Uint64(row[gridEntry:])), status == gridActive || status == gridSleeping
			l.grid, l.block = triple(row[gridSize:]), triple(row[gridBlockSize:])
		}
	}
}

func (c *census) launch(id launchID) *launch {
	if c.byID[id] == nil {
		if len(c.launches) == maxLaunches {
			c.file.err = cmp.Or(c.file.err, damaged("it lists over %d launches", maxLaunches))
			return newLaunch()
		}
		c.byID[id] = newLaunch()
		c.launches = append(c.launches, c.byID[id])
	}
	return c.byID[id]
}

func (c *census) readThreads() {
	f := c.file
	for _, sms := range f.sections[smSection] {
		for sm := range f.rows(sms) {
			blocks := f.child(blockSection, sms, sm)
			for b, block := range f.rows(blocks) {
				l := c.launch(launchID{sms.row, le.Uint64(block[blockGrid:])})
				warps := f.child(warpSection, blocks, b)
				for w, warp := range f.rows(warps) {
					c.readWarp(l, triple(block[blockIndex:]), warp, f.child(threadSection, warps, w))
				}
			}
		}
	}
}

func (c *census) readWarp(l *launch, block report.Size, warp []byte, threads section) {
	var counted []*group
	for i, thread := range c.file.rows(threads) {
		at := place{pc: le.Uint64(thread[threadPC:]), exception: exception(le.Uint32(thread[threadException:]))}
		if at.exception != 0 && le.Uint32(warp[warpErrorPCValid:]) != 0 {
			at.pc, at.exact = le.Uint64(warp[warpErrorPC:]), true
		}
		isActive := le.Uint32(warp[warpActive:])>>le.Uint32(thread[threadLane:])&1 != 0
		if at.exception == 0 && isActive && le.Uint32(warp[warpBroken:]) != 0 {
			at.pc, at.exception, at.exact = at.pc-instructionSize, trapped, true
		}
		at.returns = c.returnAddresses(c.file.child(callsSection, threads, i))
		g := c.group(l, at)
		g.add(l.member(block, triple(thread[threadIndex:])))
		if !slices.Contains(counted, g) {
			counted = append(counted, g)
			g.warps++
		}
	}
}

func (c *census) returnAddresses(calls section) string {
	rows := c.file.rows(calls)
	slices.SortStableFunc(rows, func(a, b []byte) int { return cmp.Compare(le.Uint32(a[callLevel:]), le.Uint32(b[callLevel:])) })
	var addresses []byte
	for _, row := range rows[:min(len(rows), maxCalls)] {
		addresses = append(addresses, row[callReturn:][:8]...)
	}
	return string(addresses)
}

// group returns the group of the threads that stand at a place.
func (c *census) group(l *launch, at place) *group {
	if g := l.byPlace[at]; g != nil {
		return g
	}
	if c.places == maxPlaces {
		return l.group(&group{exception: at.exception})
	}
	c.places++
	g := &group{exception: at.exception}
	pc := at.pc
	if g.atBarrier = at.exception == 0 && c.code.followsBarrier(pc); g.atBarrier {
		pc -= instructionSize
	}
	g.frames = c.code.frames(pc, pc)
	for returns := []byte(at.returns); len(returns) > 0; returns = returns[8:] {
		address := le.Uint64(returns)
		// At some instructions the driver takes another register's value for the return address.
		if g.cut = c.code.holds(pc) && !c.code.holds(address-1); g.cut {
			break
		}
		g.frames = append(g.frames, c.code.frames(address, address-1)...)
	}
	l.byPlace[at] = l.group(g)
	return l.byPlace[at]
}

// readExitedFaults finds an exception whose warps had exited by the time of the dump. Only their multiprocessor remembers it.
func (c *census) readExitedFaults() {
	for _, sms := range c.file.sections[smSection] {
		for _, sm := range c.file.rows(sms) {
			if len(sm) < smErrorPC+8 || le.Uint32(sm[smException:]) == 0 {
				continue
			}
			detail := ""
			if len(sm) >= smDetail+8 {
				detail = c.file.text(le.Uint64(sm[smDetail:]))
			}
			if i := slices.IndexFunc(c.launches, (*launch).faulted); i >= 0 {
				c.launches[i].detail = cmp.Or(c.launches[i].detail, detail)
				continue
			}
			at := place{exception: exception(le.Uint32(sm[smException:])), exact: true}
			if le.Uint32(sm[smErrorPCValid:]) != 0 {
				at.pc = le.Uint64(sm[smErrorPC:])
			}
			l := c.launchOf(c.code.kernelAt(at.pc))
			c.group(l, at)
			l.detail = detail
		}
	}
}

// launchOf returns a launch of the named kernel, which it adds if the dump has none.
func (c *census) launchOf(kernel string) *launch {
	if i := slices.IndexFunc(c.launches, func(l *launch) bool { return l.name == kernel }); i >= 0 && kernel != "" {
		return c.launches[i]
	}
	l := newLaunch()
	l.name = kernel
	c.launches = append(c.launches, l)
	return l
}

// An exception is a CUDBGException_t.
type exception uint32

// trapped stands for __trap(), which the driver records as a breakpoint and not as an exception.
const trapped exception = 1 << 31

var exceptionNames = [...]string{
	1: "lane illegal address", 2: "lane stack overflow", 3: "hardware stack overflow", 4: "warp illegal instruction",
	5: "warp out-of-range address", 6: "warp misaligned address", 7: "warp invalid address space", 8: "warp invalid program counter",
	9: "warp hardware stack overflow", 10: "device illegal address", 11: "lane misaligned address", 12: "warp assertion",
	13: "lane system call error", 14: "warp illegal address", 15: "atomic operation on memory that cannot migrate",
	16: "invalid system-wide atomic operation", 17: "cluster out-of-range address", 18: "cluster block not present",
	19: "warp stack canary overwritten", 20: "warp tensor memory access check", 21: "warp tensor memory leak", 22: "call that needs a newer driver",
}

func (e exception) String() string {
	if e == trapped {
		return "trap"
	}
	if uint64(e) < uint64(len(exceptionNames)) {
		return exceptionNames[e]
	}
	return fmt.Sprintf("exception %d", int32(e))
}
