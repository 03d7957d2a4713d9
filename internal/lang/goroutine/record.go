package goroutine

// The values of a g's status, which the runtime keeps fixed for debuggers.
const (
	statusRunnable  = 1
	statusRunning   = 2
	statusSyscall   = 3
	statusWaiting   = 4
	statusCopystack = 8
	statusPreempted = 9
	statusLeaked    = 10
	statusScanBit   = 0x1000
)

// maxTID is the kernel's PID_MAX_LIMIT.
const maxTID = 1 << 22

// A record is what is read of a runtime.g. Two are equal if it has not moved.
type record struct {
	addr, id uint64
	// state is empty for a dead goroutine and for garbage.
	state  string
	reason byte
	// turns counts, modulo 256, the times that it has stopped running.
	turns byte
	tid   int
	start uint64
	stack bounds
	// sp and pc are where it left its stack; stale or 0 while it runs.
	sp, pc  uint64
	waiting uint64
}

func (p *process) record(addr uint64) record {
	if !p.isG(addr) {
		return record{}
	}
	r := record{
		addr:    addr,
		id:      p.word(addr + p.g.id),
		reason:  byte(p.word(addr + p.g.reason)),
		turns:   byte(p.word(addr + p.g.turns)),
		start:   p.word(addr + p.g.start),
		stack:   bounds{p.word(addr + p.g.low), p.word(addr + p.g.high)},
		sp:      p.word(addr + p.g.sp),
		pc:      p.word(addr + p.g.pc),
		waiting: p.word(addr + p.g.waiting),
	}
	switch uint32(p.word(addr+p.g.status)) &^ statusScanBit {
	case statusRunnable, statusPreempted:
		r.state = "runnable"
	case statusRunning, statusCopystack:
		r.state = "running"
	case statusSyscall:
		r.state = "syscall"
	case statusWaiting, statusLeaked:
		r.state = "waiting"
	}
	if sp := p.word(addr + p.g.syscallSP); sp != 0 {
		r.sp, r.pc = sp, p.word(addr+p.g.syscallPC)
	}
	if m := p.word(addr + p.g.m); m != 0 && p.word(m+p.m.current) == addr {
		if tid := p.word(m + p.m.tid); tid <= maxTID {
			r.tid = int(tid)
		}
		if sp := p.word(m + p.m.vdsoSP); sp != 0 && r.state == "running" {
			r.sp, r.pc = sp, p.word(m+p.m.vdsoPC)
		}
	}
	return r
}

// isG reports whether addr is a runtime.g, which points to itself.
func (p *process) isG(addr uint64) bool { return addr != 0 && p.word(addr+p.g.self) == addr }

func (p *process) channels(r record) []uint64 {
	var channels []uint64
	sudog := r.waiting
	for i := 0; i < maxChannels && sudog != 0 && p.word(sudog+p.sudog.g) == r.addr; i++ {
		if channel := p.word(sudog + p.sudog.channel); channel != 0 {
			channels = append(channels, channel)
		}
		sudog = p.word(sudog + p.sudog.next)
	}
	return channels
}
