package unwind

import "runtime"

// columns is how many DWARF registers are followed: the general ones of either machine.
const columns = 32

// Regs are a thread's registers, of which only some may be known.
type Regs struct {
	arch   *arch
	pc     uint64
	values [columns]uint64 // by DWARF number
	known  uint32
	// returned says that pc is a return address.
	returned bool
	// roughSP says that the stack pointer is only a lower bound.
	roughSP bool
}

// An arch describes a processor and its Linux ABI.
type arch struct {
	// sp, fp and link are DWARF numbers; link is the column of the return address.
	sp, fp, link int
	// pushed is how many bytes a call pushes: none where there is a link register.
	pushed int64
	// preserved has a bit for each register that a callee must restore.
	preserved uint32
	// addressMask removes the signature from a return address.
	addressMask uint64
	// kernel and context give the DWARF number of each word of
	// NT_PRSTATUS and of a signal's context, and arguments that of each argument of a system call.
	kernel, context, arguments []int
	// contextOffset is how far above the stack pointer sigreturn finds the context.
	contextOffset uint64
	sigreturns    []string
	// prologue is the code that sets up a frame pointer, prologueAt bytes into a function.
	prologue   string
	prologueAt int
	// callSizes are the lengths that a call instruction may have.
	callSizes []int
	decode    func(code []byte, pc uint64) instruction
}

// Words of the kernel's layouts that have no DWARF number.
const (
	wordPC      = -1
	wordIgnored = -2
)

var amd64 = arch{
	sp: 7, fp: 6, link: 16, pushed: 8,
	preserved:     1<<3 | 1<<6 | 0xf<<12,
	addressMask:   ^uint64(0),
	kernel:        []int{15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, wordIgnored, wordPC, wordIgnored, wordIgnored, 7},
	context:       []int{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, wordPC},
	arguments:     []int{5, 4, 1, 10, 8, 9},
	contextOffset: 40,
	sigreturns:    []string{"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", "\xb8\x0f\x00\x00\x00\x0f\x05"},
	prologue:      "\x55\x48\x89\xe5",
	callSizes:     []int{5, 6, 2, 3, 4, 7},
	decode:        decodeAMD64,
}

var arm64Words = []int{
	0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
	16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, wordPC,
}

var arm64 = arch{
	sp: 31, fp: 29, link: 30,
	preserved:     0x7ff << 19,
	addressMask:   1<<48 - 1,
	kernel:        arm64Words,
	context:       arm64Words,
	arguments:     []int{0, 1, 2, 3, 4, 5},
	contextOffset: 128 + 176 + 8, // siginfo, the head of ucontext, fault_address
	sigreturns:    []string{"\x68\x11\x80\xd2\x01\x00\x00\xd4"},
	prologue:      "\xfd\x03\x00\x91", prologueAt: 4,
	callSizes: []int{4},
	decode:    decodeARM64,
}

func host() *arch {
	if runtime.GOARCH == "arm64" {
		return &arm64
	}
	return &amd64
}

// FromKernel takes the words that PTRACE_GETREGSET gives for NT_PRSTATUS.
func FromKernel(words []uint64) Regs { return host().regs(host().kernel, words) }

// FromSignalContext takes the general registers of a ucontext: r8 to rip on
// amd64, and x0 to x30, sp and pc on arm64.
func FromSignalContext(words []uint64) Regs { return host().regs(host().context, words) }

// FromSyscall takes the last two words of /proc/TID/syscall.
func FromSyscall(sp, pc uint64) Regs { return host().bare(sp, pc) }

// WithArguments adds the arguments from /proc/TID/syscall. On amd64, vfork
// keeps its return address in one of them.
func (r Regs) WithArguments(args []uint64) Regs {
	for i, reg := range r.arch.arguments[:min(len(args), len(r.arch.arguments))] {
		r.set(reg, args[i])
	}
	return r
}

// Known returns the values of the general registers that are known.
func (r Regs) Known() (values []uint64) {
	for reg, value := range r.values {
		if r.known&(1<<reg) != 0 {
			values = append(values, value)
		}
	}
	return values
}

// AfterCall says that the pc is a return address, as a parked goroutine's is.
func (r Regs) AfterCall() Regs {
	r.returned = true
	return r
}

func (a *arch) bare(sp, pc uint64) Regs {
	r := Regs{arch: a, pc: pc}
	r.set(a.sp, sp)
	return r
}

func (a *arch) regs(layout []int, words []uint64) Regs {
	r := Regs{arch: a}
	for i, reg := range layout[:min(len(layout), len(words))] {
		if reg == wordPC {
			r.pc = words[i]
		} else if reg != wordIgnored {
			r.set(reg, words[i])
		}
	}
	return r
}

// PC returns the program counter.
func (r Regs) PC() uint64 { return r.pc }

// SP returns the stack pointer.
func (r Regs) SP() uint64 {
	if r.arch == nil {
		return 0
	}
	return r.values[r.arch.sp]
}

func (r *Regs) get(reg int) (uint64, bool) {
	if uint(reg) >= columns {
		return 0, false
	}
	return r.values[reg], r.known>>reg&1 != 0
}

func (r *Regs) set(reg int, value uint64) {
	r.values[reg] = value
	r.known |= 1 << reg
}

// site returns an address inside the instruction that is being run.
func (r *Regs) site() uint64 {
	if r.returned {
		return r.pc - 1
	}
	return r.pc
}
