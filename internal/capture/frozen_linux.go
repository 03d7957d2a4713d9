package capture

import (
	"encoding/binary"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/procpoll"
)

// A signalLayout says where a machine's signal context keeps a system call.
type signalLayout struct {
	// offset is that of the general registers in a ucontext_t, and words their number.
	offset, words int
	// These are indexes into the general registers.
	number, result int
	arguments      [6]int
	// instruction is the one that makes a system call.
	instruction string
}

func hostSignalLayout() signalLayout {
	if runtime.GOARCH == "arm64" {
		return signalLayout{offset: 184, words: 33, number: 8, result: 0, arguments: [6]int{0, 1, 2, 3, 4, 5}, instruction: "\x01\x00\x00\xd4"}
	}
	return signalLayout{offset: 40, words: 17, number: 13, result: 13, arguments: [6]int{8, 9, 12, 2, 0, 1}, instruction: "\x0f\x05"}
}

// readFrozen puts a thread that the shim has frozen beside a crash back where it was, and reports whether it is one.
func (t *target) readFrozen(th *thread, mem *memory.Cache) bool {
	const contextArgument = 4 // see hw_park
	call, _ := t.syscall(th)
	if m, _ := t.space.Find(call.PC); call.Number != unix.SYS_RT_SIGTIMEDWAIT || !shim.IsObject(m.Path) {
		return false
	}
	layout := hostSignalLayout()
	words := make([]uint64, layout.words)
	raw, err := mem.Bytes(call.Args[contextArgument]+uint64(layout.offset), 8*layout.words)
	if err != nil {
		return false
	}
	_, _ = binary.Decode(raw, binary.NativeEndian, words)
	regs := unwind.FromSignalContext(words)
	th.looks = []look{t.unwind(th, mem, RouteShim, regs)}

	callsAt := func(pc uint64) bool {
		code, _ := mem.Bytes(pc, len(layout.instruction))
		return string(code) == layout.instruction
	}
	interrupted := procpoll.Syscall{SP: regs.SP(), PC: regs.PC()}
	th.State = "S"
	switch {
	case callsAt(regs.PC()): // the kernel has set the call up to be made again
		interrupted.Name = restartedCall(words[layout.number])
		for i, word := range layout.arguments {
			interrupted.Args[i] = words[word]
		}
	case unix.Errno(-words[layout.result]) == unix.EINTR && callsAt(regs.PC()-uint64(len(layout.instruction))):
		// A call with a time limit leaves no trace of its number.
	default:
		th.State, interrupted.Name = "R", "running"
	}
	th.polled.Syscall, th.polled.Wchan = interrupted, ""
	th.Syscall, th.Wchan, th.KernelStack = interrupted.Name, "", nil
	return true
}

// restartedCall names the calls that a signal restarts, and that say what a thread waits for.
func restartedCall(number uint64) string {
	return map[uint64]string{
		unix.SYS_FUTEX: "futex", unix.SYS_WAIT4: "wait4", unix.SYS_WAITID: "waitid", unix.SYS_IOCTL: "ioctl", unix.SYS_OPENAT: "openat",
		unix.SYS_READ: "read", unix.SYS_READV: "readv", unix.SYS_RECVFROM: "recvfrom", unix.SYS_RECVMSG: "recvmsg", unix.SYS_ACCEPT4: "accept4",
		unix.SYS_WRITE: "write", unix.SYS_WRITEV: "writev", unix.SYS_SENDTO: "sendto", unix.SYS_SENDMSG: "sendmsg", unix.SYS_CONNECT: "connect",
		unix.SYS_FLOCK: "flock", unix.SYS_FCNTL: "fcntl",
	}[number]
}
