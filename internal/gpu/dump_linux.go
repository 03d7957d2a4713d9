package gpu

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/gpu/cudadump"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// dumpTime bounds the wait for all dumps. That of a full H200 takes 6 s.
	dumpTime = 60 * time.Second
	// firstDumpTime is how long the drivers have to begin one.
	firstDumpTime = 10 * time.Second
	// stragglerTime is how long the others have after the last was written. A launcher may listen, with nothing to dump.
	stragglerTime = 3 * time.Second
	// dumpPoll is short, as the program goes on, and fails, once its dump is written.
	dumpPoll = time.Millisecond
)

// A dumpSource reads the GPU core dumps of NVIDIA's driver: those that a fault leaves, and those that it asks for.
type dumpSource struct {
	passive
	// trap is nil if the tree could not be armed.
	trap *cudadump.Trap
	// done holds the paths of the dumps that have been read, and faults those of their kernels that are not yet reported.
	done   map[string]bool
	faults []report.Kernel
	gaps   []report.Gap
	// freezes says that the tree is ours to end. A process is then stopped after its dump, so that it
	// prints no errors that are our doing, and its launcher kills no rank that is still writing.
	freezes bool
}

func newDumpSource(environ []string) *dumpSource {
	s := &dumpSource{done: map[string]bool{}}
	if environ != nil {
		s.trap = cudadump.Armed(environ)
	}
	return s
}

func dumpGap(reason, remedy string) report.Gap {
	return report.Gap{Source: "gpu_dump", Reason: reason, Remedy: remedy}
}

func (s *dumpSource) arm(environ []string) (map[string]string, []report.Gap) {
	var err error
	if s.trap, err = cudadump.Arm(environ); err != nil {
		return nil, []report.Gap{dumpGap(err.Error(), "set TMPDIR to a folder that can be written")}
	}
	if s.trap.Piped() {
		// Left alone, the driver aborts at a fault. Armed, it would swallow one that we cannot see.
		s.close()
		s.trap = nil
		return nil, []report.Gap{dumpGap("CUDA_COREDUMP_FILE hands the dumps to a program", "unset it, or name a file")}
	}
	s.freezes = true
	return s.trap.Added, nil
}

func (s *dumpSource) close() {
	if s.trap != nil {
		s.trap.Close()
	}
}

// armedDumps returns nil unless the tree's drivers are armed.
func (s *Sources) armedDumps() *dumpSource {
	for _, one := range s.list {
		if dumps, ok := one.(*dumpSource); ok && dumps.trap != nil {
			return dumps
		}
	}
	return nil
}

// NewClients returns the ids of the armed processes that have started CUDA since the last call.
func (s *Sources) NewClients() []int {
	if dumps := s.armedDumps(); dumps != nil {
		return dumps.trap.NewClients()
	}
	return nil
}

// Faulted reports whether the tree has had a GPU fault that an armed driver may have hidden from it.
// A process that exits right after its fault leaves no dump, so the kernel's log is asked too.
func (s *Sources) Faulted(ctx context.Context, log func() report.KernelLog) bool {
	dumps := s.armedDumps()
	if dumps == nil {
		return false
	}
	return dumps.findFaults(ctx, nil) || slices.ContainsFunc(log().Records, isOwnXid)
}

// isOwnXid leaves out Xid 13, which names whichever process was calling the driver. Another Xid follows it, with the right one.
func isOwnXid(r report.KernelRecord) bool {
	isFault := r.Class == "xid" && r.Blame == report.BlameProgram && !r.Harmless
	return isFault && r.Job == "ours" && !r.BeforeStart && !strings.Contains(r.Message, "): 13,")
}

// findFaults reads the dumps that nobody asked for.
func (s *dumpSource) findFaults(ctx context.Context, pids []int) bool {
	if s.trap == nil {
		return false
	}
	const most = 16
	for _, file := range s.newFiles(pids) {
		if s.done[file.Path] = true; len(s.faults) >= most {
			continue
		}
		dump, err := file.Read(ctx)
		switch {
		case err == nil && dump.Faulted():
			s.faults = append(s.faults, dump.FaultedKernels()...)
			continue
		case err != nil:
			s.gaps = append(s.gaps, unreadDump(file, err))
		case !s.trap.Private():
			continue // in the user's folder, somebody else may have asked for it
		}
		s.faults = append(s.faults, report.Kernel{Name: cudadump.UnknownKernel, PID: file.PID, SeenBy: report.SeenInDump, Fault: "unknown exception"})
	}
	return len(s.faults) > 0
}

func (s *dumpSource) newFiles(pids []int) []cudadump.File {
	return slices.DeleteFunc(s.trap.Files(pids), func(f cudadump.File) bool { return s.done[f.Path] })
}

func unreadDump(file cudadump.File, err error) report.Gap {
	return dumpGap(fmt.Sprintf("pid %d: %v", file.PID, err), "leave 200 MB free in TMPDIR for each process that uses a GPU")
}

func (s *dumpSource) read(ctx context.Context, _ Job, rep *report.Report) {
	s.findFaults(ctx, livingPIDs(rep))
	addKernels(rep, s.faults)
	rep.Gaps = append(rep.Gaps, s.gaps...)
	s.faults, s.gaps = nil, nil
}

func livingPIDs(rep *report.Report) (pids []int) {
	for _, p := range rep.Processes {
		if p.Death == nil {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (s *dumpSource) ask(ctx context.Context, _ Job, rep *report.Report) {
	if s.trap == nil || ctx.Err() != nil {
		return
	}
	// A process that has faulted has nothing more to tell, and would write over its dump.
	pids := livingPIDs(rep)
	faulted := slices.DeleteFunc(s.trap.Files(pids), func(f cudadump.File) bool { return !s.done[f.Path] })
	asked := s.trap.Request(pids, faulted)
	if len(asked) == 0 && len(faulted) == 0 {
		rep.Gaps = append(rep.Gaps, dumpGap("no CUDA driver listened for a request",
			"it listens once the program has started CUDA, unless the CUDA_COREDUMP variables were cleared or a debugger is attached"))
	}
	files := s.await(ctx, asked, pids)
	for _, file := range files {
		dump, err := file.Read(context.WithoutCancel(ctx))
		switch {
		case err != nil:
			rep.Gaps = append(rep.Gaps, unreadDump(file, err))
		case len(dump.Kernels) == 0:
			rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
			rep.GPU.IdlePIDs = append(rep.GPU.IdlePIDs, file.PID)
		default:
			addKernels(rep, dump.Kernels)
		}
	}
	if silent := withoutFile(asked, files); len(silent) > 0 {
		rep.Gaps = append(rep.Gaps, dumpGap(fmt.Sprintf("the driver wrote none in time for pids %v", silent),
			"such a process has no CUDA context, is stopped, or has a GPU that does not answer"))
	}
}

func withoutFile(pids []int, files []cudadump.File) []int {
	return slices.DeleteFunc(slices.Clone(pids), func(pid int) bool {
		return slices.ContainsFunc(files, func(f cudadump.File) bool { return f.PID == pid || f.PID == 0 || pid == 0 })
	})
}

// await returns the dumps of the asked processes, once they are whole or time is up.
func (s *dumpSource) await(ctx context.Context, asked, tree []int) (files []cudadump.File) {
	ctx, cancel := context.WithTimeout(ctx, dumpTime)
	defer cancel()
	whole := map[string]bool{}
	patience := time.Now().Add(firstDumpTime)
	for ; len(asked) > 0 && ctx.Err() == nil; time.Sleep(dumpPoll) {
		files = slices.DeleteFunc(s.newFiles(tree), func(f cudadump.File) bool { return len(withoutFile(asked, []cudadump.File{f})) == len(asked) })
		writing := false
		for _, file := range files {
			inTree := slices.Contains(tree, file.PID)
			switch {
			case whole[file.Path]:
			case file.Whole():
				whole[file.Path], patience = true, time.Now().Add(stragglerTime)
				if inTree && s.freezes {
					_ = unix.Kill(file.PID, unix.SIGSTOP)
				}
			case !inTree || unix.Kill(file.PID, 0) == nil:
				writing = true
			}
		}
		allBegun := len(withoutFile(asked, files)) == 0
		if waitedEnough := allBegun || time.Now().After(patience); waitedEnough && !writing {
			break
		}
	}
	return files
}
