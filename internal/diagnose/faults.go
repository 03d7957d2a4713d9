package diagnose

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/hangwatch/hangwatch/report"
)

// faultMemory is how long before the last output a fault may be, and still explain the end.
const faultMemory report.Seconds = 10

// faultClasses is in order of weight: the later ones are often the results of the earlier.
var faultClasses = []string{
	"gpu-hardware", "gpu-wrong-target", "gpu-assert", "gpu-memory-fault", "gpu-exception", "gpu-hang", "gpu-oom", "gpu-unavailable",
	"collective-network", "collective-timeout",
}

// weighFaults lets a GPU error in a dump or in the output explain a failure, or a hang that nothing firmer explains.
func (g *graph) weighFaults(f finding) finding {
	r := g.report
	ended := hasEnded(r)
	for _, explained := range g.faultFindings() {
		isFault := explained.Kind == report.GPUFault
		// The thread that aborts is the runtime's, and only the messenger.
		outranksEnd := f.Kind != report.Crash || r.ExitCode == crashStatus("SIGABRT") || isFault
		outranksHang := f.Kind == report.GPUWait || f.Kind == report.Blocked || f.Kind == report.Unknown || explained.Certainty == report.Proven
		switch {
		case len(r.Processes) == 0 && r.Outcome == report.OutcomeSnapshot:
		case ended && f.Kind == report.Crash && outranksEnd:
			explained.note("then " + aftermath(f))
		case ended && outranksEnd:
			explained.Notes = append(explained.Notes, f.Notes...)
		case !ended && isFault && outranksHang:
			explained.culprits = f.culprits
			explained.note("then it hung: " + f.Summary)
		case !ended && explained.fault.Class == "collective-network" && f.Kind == report.GPUWait:
			f.Blame, f.Advice = report.BlameUnknown, explained.Advice
			f.note(explained.Summary)
			return f
		default:
			continue
		}
		return explained
	}
	return f
}

// faultFindings returns what each recent fault would explain, the weightiest first.
func (g *graph) faultFindings() (findings []finding) {
	r := g.report
	for _, class := range faultClasses {
		i := slices.IndexFunc(r.Faults, func(fault report.Fault) bool {
			return fault.Class == class && r.Progress.LastOutput-fault.At <= faultMemory
		})
		if i >= 0 {
			findings = append(findings, faultFinding(r.Faults[i]))
		}
		if class == "gpu-hardware" {
			findings = append(findings, g.dumpedFaults()...)
		}
	}
	return findings
}

func faultedKernel(fault report.Fault) string {
	return demangle.Filter(fault.Kernel, demangle.NoParams, demangle.MaxLength(10))
}

// accuses reports whether f is the fault of that kernel. An assertion gives the name within a declaration.
func (f *finding) accuses(kernel string) bool {
	return f.Kind == report.GPUFault && strings.Contains(" "+faultedKernel(f.fault)+"(", " "+kernel+"(")
}

func faultFinding(fault report.Fault) finding {
	in := ""
	if fault.Kernel != "" {
		in = " in kernel " + faultedKernel(fault)
	}
	found := func(kind report.Kind, blame report.Blame, summary, advice string) finding {
		f := newFinding(kind, report.Likely, summary, advice)
		f.Blame, f.fault = blame, fault
		return f
	}
	ownFault := func(summary, advice string) finding {
		if in == "" {
			advice = "the text does not name the kernel: pass --gpu-dump on NVIDIA's GPUs, --debug-agent on AMD's, or --rerun-traced"
		}
		return found(report.GPUFault, report.BlameProgram, summary+in, advice)
	}
	switch fault.Class {
	case "gpu-memory-fault":
		if fault.Detail == "memory critical error" {
			return found(report.GPUFault, report.BlameUnknown, "the runtime could not free GPU memory that was still in use", "look for an earlier error in the output")
		}
		if strings.Contains(fault.Detail, "launch") { // "unspecified launch failure", in one of its spellings
			return ownFault("the GPU stopped at a bad address, a trap or an assertion", "check that kernel's indices, pointers and traps")
		}
		return ownFault("the GPU made an invalid memory access", "check that kernel's indices and pointers")
	case "gpu-assert":
		if fault.Detail == "" {
			return ownFault("an assertion failed on the GPU", "see the assertion in the output")
		}
		return found(report.GPUFault, report.BlameProgram, "an assertion failed on the GPU"+assertionText(fault), assertionAdvice)
	case "gpu-exception":
		return ownFault("the GPU stopped at "+exceptionText(fault.Detail), "look in that kernel for a trap, an assertion, a missing return or code for another GPU")
	case "gpu-hardware":
		return found(report.GPUFault, report.BlameMachine, "the GPU reported a hardware error"+in, "run it on another machine, and have this GPU reset and checked")
	case "gpu-wrong-target":
		return found(report.GPUFault, report.BlameProgram, "the program has no code that this GPU can run: "+fault.Detail,
			"build it and its libraries for this GPU's target, which `hangwatch doctor` shows")
	case "gpu-unavailable":
		return found(report.GPUFault, report.BlameMachine, "the GPU could not be used: "+fault.Detail,
			"check the driver's version and services, and that no other job holds the GPU for itself")
	case "gpu-hang":
		return found(report.GPUFault, report.BlameUnknown, "the runtime reported that the GPU hung"+in,
			"look for a kernel that never ends; if other tests fail alike, suspect the machine")
	case "gpu-oom":
		return found(report.OOM, report.BlameUnknown, "the GPU ran out of memory", "allocate less, or check that no other job holds memory on this GPU")
	case "collective-network":
		return found(report.Unknown, report.BlameUnknown, "a collective operation lost its connection to another rank",
			"see whether that rank died first; if none did, check the network between the machines")
	}
	return found(report.GPUWait, report.BlameUnknown, "a collective operation timed out",
		"the cause is on the rank that did not join: run every rank under hangwatch with a shorter limit")
}

const assertionAdvice = "check what the host passed to that kernel; the call that reported the error may be a later one"

func exceptionText(words string) string {
	switch {
	case strings.Contains(words, "instruction"):
		return "an illegal instruction"
	case strings.Contains(words, "stack"):
		return "an overflow of its call stack"
	case strings.Contains(words, "packet"), strings.Contains(words, "registers"):
		return "a launch that it cannot run"
	}
	return "a trap or an exception"
}

// assertionText gives " in FUNCTION (FILE:LINE): CONDITION", as far as the fault tells them.
func assertionText(fault report.Fault) (text string) {
	if fault.Kernel != "" {
		text = " in " + fault.Kernel
	}
	if place := regexp.MustCompile(`[^\s/]+\.[a-zA-Z]+:\d+: `).FindString(fault.Message); place != "" {
		text += " (" + strings.TrimSuffix(place, ": ") + ")"
	}
	return text + ": " + fault.Detail
}

// dumpedFaults returns the finding for the first kernel that a GPU core dump shows at an exception, if there is one.
func (g *graph) dumpedFaults() []finding {
	r := g.report
	if r.GPU == nil {
		return nil
	}
	i := slices.IndexFunc(r.GPU.Kernels, func(k report.Kernel) bool { return k.Fault != "" && k.SeenBy == report.SeenInDump })
	if i < 0 {
		return nil
	}
	kernel := r.GPU.Kernels[i]
	f := newFinding(report.GPUFault, report.Proven, "", "check the indices and pointers at that line")
	f.fault.Kernel = kernel.Name
	where, which := "", ""
	if len(kernel.Stacks) > 0 {
		where, which = faultPlace(kernel.Name, kernel.Stacks[0].Frames), kernel.Stacks[0].Which
	}
	f.Summary = fmt.Sprintf("kernel %s faulted%s: %s", kernel.Name, where, kernel.Fault)
	assertion := slices.IndexFunc(r.Faults, func(fault report.Fault) bool { return fault.Class == "gpu-assert" && fault.Detail != "" })
	switch isAssertion := strings.Contains(kernel.Fault, "assertion"); {
	case len(kernel.Stacks) == 0:
		f.Summary, f.Certainty = "the GPU faulted, and its dump does not show in which kernel", report.Likely
		f.Advice = adviceUnknownKernel
	case isAssertion && assertion >= 0:
		f.Summary, f.Advice = fmt.Sprintf("an assertion failed in kernel %s%s: %s", kernel.Name, where, r.Faults[assertion].Detail), assertionAdvice
	case isAssertion:
		f.Advice = assertionAdvice
	case !slices.ContainsFunc(kernel.Stacks[0].Frames, func(f report.Frame) bool { return f.Line != 0 }):
		f.Advice = "build that kernel with -lineinfo to get the line"
	case kernel.Fault == "trap":
		f.Advice = "find why the kernel reached that trap"
	case !strings.Contains(kernel.Fault, "address"):
		f.Advice = "look at that line for a trap, deep recursion or a bad function pointer"
	}
	if which != "" {
		f.note(fmt.Sprintf("the GPU stopped %s (%s)", countOf(kernel.Stacks[0].Threads, "thread"), which))
	}
	if g.faultWasHidden() {
		f.note(hiddenFault)
	}
	return []finding{f}
}

const (
	hiddenFault         = "the command itself exited with status 0: armed for dumps, the driver can hide a fault from it"
	adviceUnknownKernel = "run it under compute-sanitizer, which names the kernel and its line"
)

// faultWasHidden reports whether the run has failed though its command succeeded.
func (g *graph) faultWasHidden() bool {
	root := g.byPID[g.report.PID]
	return g.report.ExitCode != 0 && root != nil && root.Death != nil && root.Death.Signal == "" && root.Death.ExitCode == 0
}

// faultPlace gives " in FUNCTION (FILE:LINE)" or " at FILE:LINE" for the user's innermost frame, or else the innermost with a line.
func faultPlace(kernel string, frames []report.Frame) string {
	i := slices.IndexFunc(frames, func(f report.Frame) bool { return f.User && f.Line != 0 })
	if i < 0 {
		i = slices.IndexFunc(frames, func(f report.Frame) bool { return f.Line != 0 })
	}
	if i < 0 {
		return ""
	}
	line := fmt.Sprintf("%s:%d", path.Base(frames[i].File), frames[i].Line)
	if function := frames[i].Function; function != "" && function != kernel {
		return fmt.Sprintf(" in %s (%s)", function, line)
	}
	return " at " + line
}
