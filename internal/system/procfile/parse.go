package procfile

import (
	"bytes"
	"strconv"
	"time"
)

// Tick is the unit of the times in a stat file on every Linux machine that Go supports.
const Tick = 10 * time.Millisecond

// kernelThread is the kernel's PF_KTHREAD, among the flags in a stat file.
const kernelThread = 0x200000

// Stat is what hangwatch uses of a stat file.
type Stat struct {
	Name  string
	State byte
	PPID  int
	// Kernel is true of a thread of the kernel's.
	Kernel bool
	// TTY is the controlling terminal, or 0.
	TTY     int
	Threads int
	CPU     time.Duration
	// Started is counted from the boot.
	Started time.Duration
	// WaitStatus is that of a zombie.
	WaitStatus int
}

// ParseStat parses a stat file. The name in it may hold any character.
func ParseStat(text []byte) (Stat, bool) {
	open, end := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	if open < 0 || end < open || len(text) < end+4 {
		return Stat{}, false
	}
	stat := Stat{Name: string(text[open+1 : end]), State: text[end+2]}
	field := 3
	for word := range bytes.SplitSeq(text[end+2:], []byte(" ")) {
		switch field {
		case 4:
			stat.PPID = number(word)
		case 7:
			stat.TTY = number(word)
		case 9:
			stat.Kernel = number(word)&kernelThread != 0
		case 14, 15:
			stat.CPU += time.Duration(number(word)) * Tick
		case 20:
			stat.Threads = number(word)
		case 22:
			stat.Started = time.Duration(number(word)) * Tick
		case 52:
			stat.WaitStatus = number(word)
		}
		field++
	}
	return stat, true
}

func number(word []byte) int {
	n, _ := strconv.Atoi(string(bytes.TrimSpace(word)))
	return n
}

// Status is what hangwatch uses of a status file.
type Status struct {
	State     byte
	TGID      int
	TracerPID int
	// InnerID is the thread's id as it sees it itself, in its own pid namespace.
	InnerID                           int
	Pending, Blocked, Ignored, Caught Signals
	// SharedPending was sent to the whole process, and Pending to this thread.
	SharedPending Signals
	Switches      uint64
}

// Signals is a set of signals.
type Signals uint64

// Has reports whether the set holds the signal.
func (s Signals) Has(signal int) bool { return s>>(signal-1)&1 != 0 }

// ParseStatus parses a status file.
func ParseStatus(text []byte) Status {
	var status Status
	for line := range bytes.Lines(text) {
		key, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		signals := func() Signals {
			set, _ := strconv.ParseUint(string(value), 16, 64)
			return Signals(set)
		}
		switch string(key) {
		case "State":
			if len(value) > 0 {
				status.State = value[0]
			}
		case "Tgid":
			status.TGID = number(value)
		case "TracerPid":
			status.TracerPID = number(value)
		case "Pid", "NSpid":
			status.InnerID = number(value[bytes.LastIndexByte(value, '\t')+1:])
		case "SigPnd":
			status.Pending = signals()
		case "ShdPnd":
			status.SharedPending = signals()
		case "SigBlk":
			status.Blocked = signals()
		case "SigIgn":
			status.Ignored = signals()
		case "SigCgt":
			status.Caught = signals()
		case "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches":
			status.Switches += uint64(number(value))
		}
	}
	return status
}

// Schedstat is the scheduler's account of a thread.
type Schedstat struct {
	CPU, Queued time.Duration
	Runs        uint64
}

// ParseSchedstat parses a schedstat file. It fails where the kernel keeps no account.
func ParseSchedstat(text []byte) (Schedstat, bool) {
	cpu, rest, _ := bytes.Cut(text, []byte(" "))
	queued, runs, _ := bytes.Cut(rest, []byte(" "))
	s := Schedstat{time.Duration(number(cpu)), time.Duration(number(queued)), uint64(number(runs))}
	return s, s.Runs > 0
}

// Syscall is the contents of a syscall file.
type Syscall struct {
	Running bool
	// Number is -1 for a thread that is blocked outside a system call.
	Number int
	Args   [6]uint64
	SP, PC uint64
}

// ParseSyscall parses a syscall file.
func ParseSyscall(text []byte) (Syscall, bool) {
	var words [9]uint64
	n := 0
	for word := range bytes.FieldsSeq(text) {
		if string(word) == "running" {
			return Syscall{Running: true}, true
		}
		if n == len(words) {
			return Syscall{}, false
		}
		var err error
		if digits, isHex := bytes.CutPrefix(word, []byte("0x")); isHex {
			words[n], err = strconv.ParseUint(string(digits), 16, 64)
		} else {
			var call int
			call, err = strconv.Atoi(string(word))
			words[n] = uint64(call)
		}
		if err != nil {
			return Syscall{}, false
		}
		n++
	}
	switch n {
	case 3:
		return Syscall{Number: -1, SP: words[1], PC: words[2]}, true
	case 9:
		return Syscall{Number: int(words[0]), Args: [6]uint64(words[1:7]), SP: words[7], PC: words[8]}, true
	}
	return Syscall{}, false
}

// Field returns the value of a "name: value" line, as in an fdinfo file.
func Field(text []byte, name string) string {
	for line := range bytes.Lines(text) {
		if value, ok := bytes.CutPrefix(line, []byte(name+":")); ok {
			return string(bytes.TrimSpace(value))
		}
	}
	return ""
}
