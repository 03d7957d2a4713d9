package diagnose

import (
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/mpi"
	"github.com/hangwatch/hangwatch/report"
)

// A communication is a call in which a rank waits for others.
type communication struct {
	// name is the one that the user would write, such as "all_reduce"; it is empty where the stack does not tell.
	name  string
	state report.RankState
}

// ends reports whether the call is the one with which a rank leaves the job.
func (c communication) ends() bool {
	return c.name == "MPI_Finalize" || c.name == "destroy_process_group"
}

// starts reports whether the call is the one with which a rank joins the job.
func (c communication) starts() bool {
	return strings.HasPrefix(c.name, "MPI_Init") || c.name == "init_process_group"
}

// communicationOf reads t's stack up to the user's innermost frame.
func communicationOf(t *thread) (communication, bool) {
	if t == nil || t.state == stopped || t.state == wedged {
		return communication{}, false
	}
	native := t.library()
	// Python code further in than a library's call is what the thread is doing now.
	if i := slices.IndexFunc(native, isPython); i >= 0 {
		if c, ok := torchCall(native[i:]); ok {
			return c, true
		}
		native = native[:i]
	}
	for _, f := range slices.Backward(t.Frames[:min(len(native)+1, len(t.Frames))]) {
		if c, ok := mpiCall(f.Calls); ok {
			return c, true
		}
		if c, ok := mpiCall(f.Function); ok && !f.User {
			return c, true
		}
	}
	if t.state == waitsForGPU && t.gpu.Peers {
		return communication{t.gpu.Call, stateOfCall(strings.ToLower(t.gpu.Call))}, true
	}
	return unnamedCall(native)
}

func isPython(f report.Frame) bool { return f.Language == "python" }

// torchCall names the outermost function of torch.distributed among the first Python frames.
func torchCall(frames []report.Frame) (c communication, ok bool) {
	for _, f := range frames {
		if !isPython(f) {
			continue
		}
		if !inTorchDistributed(f.File) {
			break
		}
		isPublic := !strings.HasPrefix(f.Function, "_") && !strings.Contains(f.Function, ".")
		onlyAsks := strings.HasPrefix(f.Function, "get_") || strings.HasPrefix(f.Function, "is_")
		if path.Base(f.File) == "distributed_c10d.py" && isPublic && !onlyAsks {
			c, ok = communication{f.Function, stateOfCall(f.Function)}, true
		}
	}
	return c, ok
}

func inTorchDistributed(file string) bool {
	_, name, ok := strings.Cut(file, "/torch/distributed/")
	return ok && slices.Contains([]string{"distributed_c10d.py", "c10d_logger.py", "rendezvous.py"}, name)
}

func mpiCall(function string) (communication, bool) {
	name := mpi.Call(function)
	if name == "" {
		return communication{}, false
	}
	return communication{name, stateOfCall(strings.ToLower(strings.TrimPrefix(name, "MPI_")))}, true
}

// stateOfCall takes a name in lower case. MPI's waits are nearly always for sends and receives.
func stateOfCall(name string) report.RankState {
	for _, word := range []string{"send", "recv", "probe"} {
		if strings.Contains(name, word) {
			return report.RankInExchange
		}
	}
	if strings.HasPrefix(name, "wait") || strings.HasPrefix(name, "test") {
		return report.RankInExchange
	}
	return report.RankInCollective
}

// unnamedCall knows a wait inside a library that the user did not enter by a collective's name, as DDP's in a backward pass.
func unnamedCall(native []report.Frame) (c communication, ok bool) {
	for _, f := range native {
		inTorch := strings.HasPrefix(f.Function, "c10d::") || strings.HasPrefix(f.Function, "gloo::")
		switch {
		case inTorch && strings.Contains(f.Function, "RecvWork"):
			return communication{"recv", report.RankInExchange}, true
		case inTorch && strings.Contains(f.Function, "SendWork"):
			return communication{"send", report.RankInExchange}, true
		case inTorch && strings.Contains(f.Function, "Store::"):
			return communication{"the store", report.RankInCollective}, true
		case inTorch, strings.Contains(f.Module, "/libmpi"), strings.Contains(f.Module, "/libnccl"), strings.Contains(f.Module, "/librccl"):
			c, ok = communication{state: report.RankInCollective}, true
		}
	}
	return c, ok
}
