package diagnose

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

// These tests compose jobs of many kinds from the stacks that real ones show.

func blamedRanks(r *report.Report) (ranks []int) {
	for _, p := range r.Processes {
		for _, t := range p.Threads {
			if t.Blamed && p.Rank != nil {
				ranks = append(ranks, *p.Rank)
			}
		}
	}
	return ranks
}

func ownCode(function string, line int) report.Frame {
	return report.Frame{Module: "/ci/job", Function: function, File: "/ci/job.c", Line: line, User: true}
}

func rankWith(state string, frames ...report.Frame) *report.Process {
	main := report.Thread{Name: "job", State: state, Frames: frames, Activity: report.Activity{Window: 1, Load: 1}}
	if state == "S" {
		main.Syscall, main.Activity = "read", report.Activity{Window: 1, Still: 50}
	}
	return &report.Process{Argv: []string{"job"}, Threads: []report.Thread{main}}
}

// inMPI polls, as MPI's ranks do.
func inMPI(function string, line int) *report.Process {
	const library = "/env/lib/libmpi.so.40"
	return rankWith("R", report.Frame{Module: library, Function: "opal_progress"}, report.Frame{Module: library, Function: function}, ownCode("step", line))
}

func inOwnCode(state, function string) *report.Process {
	return rankWith(state, ownCode(function, 3), ownCode("main", 30))
}

func onGPU(line int) *report.Process {
	return rankWith("R", report.Frame{Module: "/usr/lib/libcudart.so.12", Function: "cudaStreamSynchronize"}, ownCode("step", line))
}

// recorded gives a rank one finished collective, and those named, which are unfinished.
func recorded(p *report.Process, collectives ...string) *report.Process {
	p.Collectives = []report.Collective{{Backend: "nccl", Group: "0", Sequence: 1, Name: "broadcast", Finished: true}}
	for i, text := range collectives {
		name, input, _ := strings.Cut(text, " ")
		p.Collectives = append(p.Collectives, report.Collective{Backend: "nccl", Group: "0", Sequence: 2 + i, Name: name, Input: input})
	}
	return p
}

func asRank(p *report.Process, rank, pid int) report.Process {
	own := *p
	own.PID, own.PPID, own.Rank, own.Threads = pid, 1, &rank, []report.Thread{p.Threads[0]}
	own.Threads[0].TID = pid
	return own
}

func jobReport(size int, processes ...report.Process) *report.Report {
	return &report.Report{
		PID: processes[0].PID, Outcome: report.OutcomeTimeout, ExitCode: 124, Elapsed: 60, WorldSize: size, Host: "node", Started: time.Unix(1e9, 0),
		Limit: &report.Limit{Flag: "--timeout", Seconds: 60}, Processes: processes,
	}
}

// underLauncher diagnoses the ranks as one tree. A nil rank is not there.
func underLauncher(output string, ranks ...*report.Process) *report.Report {
	processes := []report.Process{{PID: 1, Argv: []string{"launcher"}, Threads: []report.Thread{{TID: 1, State: "S", Syscall: "poll"}}}}
	for rank, p := range ranks {
		if p != nil {
			processes = append(processes, asRank(p, rank, 10+rank))
		}
	}
	r := jobReport(len(ranks), processes...)
	for line := range strings.Lines(output) {
		r.OutputTail = append(r.OutputTail, report.Line{Text: strings.TrimSuffix(line, "\n"), Count: 1})
	}
	Report(r)
	return r
}

// oneByOne diagnoses each rank alone, with the same ids on every machine.
func oneByOne(ranks ...*report.Process) (reports []*report.Report) {
	for rank, p := range ranks {
		if p != nil {
			r := jobReport(len(ranks), asRank(p, rank, 10))
			r.Rank = &rank
			Report(r)
			reports = append(reports, r)
		}
	}
	return reports
}

func TestRanksAreCompared(t *testing.T) {
	barrier, reduce, finalize := inMPI("PMPI_Barrier", 7), inMPI("MPI_Allreduce", 8), inMPI("ompi_mpi_finalize", 9)
	send, receive := inMPI("pmpi_send_", 5), inMPI("MPI_Recv", 6)
	computes, saves, polls := inOwnCode("R", "solve"), inOwnCode("S", "save"), inOwnCode("S", "await_file")
	type job = []*report.Process
	for name, c := range map[string]struct {
		ranks   job
		blamed  []int
		summary string
	}{
		"odd one out": {
			job{barrier, barrier, reduce, barrier}, []int{2},
			"rank 2 is the odd one out: it waits in MPI_Allreduce, called from step (job.c:8), while ranks 0-1, 3 wait in MPI_Barrier",
		},
		"most have not arrived":      {job{barrier, computes, computes}, []int{1, 2}, "ranks 1-2 are the odd ones out"},
		"two have not arrived":       {job{barrier, computes, saves, barrier}, []int{1, 2}, "ranks 1-2 are the odd ones out"},
		"sends before a barrier":     {job{barrier, send, send}, []int{1, 2}, "they wait in MPI_Send"},
		"a receive from a busy rank": {job{receive, computes, computes}, []int{1, 2}, "keeps a processor busy"},
		"one has left":               {job{reduce, finalize}, []int{1}, "it waits in MPI_Finalize"},
		"one has stayed":             {job{reduce, finalize, finalize}, []int{0}, "it waits in MPI_Allreduce"},
		"no call is known":           {job{polls, saves, polls}, []int{1}, "save (job.c:3)"},
		"a tie":                      {job{barrier, reduce}, []int{0, 1}, "none stands out: rank 0 waits in MPI_Barrier"},
		"all alike":                  {job{barrier, barrier}, []int{0, 1}, "all 2 ranks wait in MPI_Barrier"},
		"missing":                    {job{barrier, nil, barrier}, nil, "rank 1 is missing"},
		"missing, no call is known":  {job{polls, polls, nil}, nil, "rank 2 is missing"},
		"the others have finished":   {job{saves, computes, nil}, []int{0, 1}, "ranks 0-1"},
		"its own GPU":                {job{reduce, onGPU(4)}, []int{1}, "cudaStreamSynchronize"},
		"a GPU that runs no collective": {
			job{recorded(onGPU(4), "all_reduce"), recorded(onGPU(4))}, []int{1}, "rank 1 is the odd one out",
		},
		"other collectives at one line": {
			job{recorded(onGPU(4), "all_reduce"), recorded(onGPU(4), "broadcast", "all_reduce"), recorded(onGPU(4), "all_reduce")}, []int{1},
			"it started broadcast where ranks 0, 2 started all_reduce",
		},
		"other shapes": {
			job{recorded(onGPU(4), "all_reduce float32[8]"), recorded(onGPU(4), "all_reduce float32[6]")}, []int{0, 1},
			"do not match: rank 0 started all_reduce of float32[8] where rank 1 started all_reduce of float32[6]",
		},
		"shapes that may differ": {
			job{recorded(onGPU(4), "all_to_all float32[8]"), recorded(onGPU(4), "all_to_all float32[6]")}, []int{0, 1}, "all 2 ranks wait in all_to_all",
		},
	} {
		for how, r := range map[string]*report.Report{"in one tree": underLauncher("", c.ranks...), "merged": Merge(oneByOne(c.ranks...))} {
			assert.Equal(t, c.blamed, blamedRanks(r), "%s, %s", name, how)
			assert.Contains(t, r.Verdict.Summary, c.summary, "%s, %s", name, how)
			listed := 0
			for _, set := range r.Ranks {
				listed += len(set.Ranks)
			}
			assert.Equal(t, len(c.ranks), listed, "%s, %s", name, how)
		}
	}
}

func TestALoneRankInACollectiveWaits(t *testing.T) {
	r := oneByOne(inMPI("MPI_Barrier", 7), nil)[0]
	assert.Equal(t, report.Blocked, r.Verdict.Kind)
	assert.Equal(t, "rank 0 waits for other ranks in MPI_Barrier, called from step (job.c:7)", r.Verdict.Summary)
	assert.Empty(t, r.Ranks)
}

func TestTheLastRankAtWorkIsBlamedAndNotThoseThatHaveFinished(t *testing.T) {
	assert.Equal(t, []int{0}, blamedRanks(underLauncher("", inOwnCode("S", "save"), nil, nil)))
}

func TestRanksAtOneLineAreToldByTheirCallers(t *testing.T) {
	from := func(caller string) *report.Process {
		p := inMPI("MPI_Allreduce", 8)
		p.Threads[0].Frames = append(p.Threads[0].Frames, ownCode(caller, 20))
		return p
	}
	r := underLauncher("", from("train"), from("validate"), from("train"))
	require.Len(t, r.Ranks, 2)
	assert.Equal(t, []int{1}, r.Ranks[0].Ranks)
	assert.Equal(t, []bool{true, false}, []bool{r.Ranks[0].Odd, r.Ranks[1].Odd})
	assert.Equal(t, "validate", r.Ranks[0].Caller.Function)
}

const raisedOutput = `[rank1]: Traceback (most recent call last):
[rank1]:   File "/ci/train.py", line 9, in load
[rank0]: Traceback (most recent call last):
[rank0]:   File "/ci/train.py", line 20, in step
[rank0]: RuntimeError: Connection closed by peer [127.0.0.1]:4000
[rank1]:     shard = open(name)
[rank1]:   File "/env/lib/python3.12/pathlib.py", line 4, in open
[rank1]: FileNotFoundError: shard 1
`

func TestARankThatRaisedIsTheHeadline(t *testing.T) {
	barrier := inMPI("MPI_Barrier", 7)
	r := underLauncher(raisedOutput, nil, nil, barrier)
	assert.Equal(t, "rank 1 raised FileNotFoundError: shard 1 in load (train.py:9), while rank 2 waits in MPI_Barrier", r.Verdict.Summary)
	assert.Empty(t, blamedRanks(r))

	restarted := underLauncher(raisedOutput, barrier, barrier, inOwnCode("S", "save"))
	assert.Equal(t, []int{2}, blamedRanks(restarted))

	finalizes := rankWith("S", report.Frame{Module: "/env/lib/libmpi.so.40", Function: "MPI_Finalize"})
	unprefixed := underLauncher("Traceback (most recent call last):\n  File \"/ci/a.py\", line 2, in <module>\nKeyError: 3\n", barrier, finalizes)
	assert.Contains(t, unprefixed.Verdict.Summary, "rank 1 raised KeyError: 3")
}

func TestMergeTellsTheFirstFailureFromThoseThatItCaused(t *testing.T) {
	ended := func(rank int, at report.Seconds, status int, signal string) *report.Report {
		r := &report.Report{Rank: &rank, WorldSize: 3, Outcome: report.OutcomeExited, ExitCode: status, Signal: signal, Started: time.Unix(1e9, 0), Elapsed: at}
		Report(r)
		return r
	}
	barrier := inMPI("MPI_Barrier", 7)
	for want, reports := range map[string][]*report.Report{
		"rank 2 exited with status 3":                       {ended(0, 11, 1, ""), ended(1, 12, 143, "SIGTERM"), ended(2, 10, 3, "")},
		"rank 2 exited with status 0, while ranks 0-1 wait": append(oneByOne(barrier, barrier, nil), ended(2, 10, 0, "")),
		"rank 0 is the odd one out":                         append(oneByOne(inOwnCode("S", "save"), barrier, nil), ended(2, 61, 1, "")),
	} {
		assert.Contains(t, Merge(reports).Verdict.Summary, want)
	}
}

func TestMergeOfMachinesKeepsTheirRanks(t *testing.T) {
	barrier := inMPI("MPI_Barrier", 7)
	first, second := underLauncher("", barrier, barrier, nil, nil), underLauncher("", nil, nil, barrier, inOwnCode("S", "save"))
	for i := range second.Processes {
		second.Processes[i].Host = "other"
	}
	r := Merge([]*report.Report{first, second})
	assert.Equal(t, []int{3}, blamedRanks(r))
	assert.Equal(t, []string{"node", "other"}, r.Ranks[1].Hosts)
}

func TestRankCannotMismatchItself(t *testing.T) {
	rank := recorded(onGPU(5), "barrier")
	rank.Collectives = append(rank.Collectives, report.Collective{Backend: "nccl", Group: "0", Sequence: 1, Name: "all_reduce"})
	assert.Contains(t, underLauncher("", rank, rank).Verdict.Summary, "all 2 ranks")
}

func TestARankAloneInAnotherGroupsCollective(t *testing.T) {
	usual, alone := recorded(onGPU(5), "all_reduce"), recorded(onGPU(9), "all_reduce")
	alone.Collectives[1].Group = "1"
	r := underLauncher("", usual, alone, usual)
	r.GPU = &report.GPU{Devices: []report.Device{{Vendor: "nvidia", BusyPercent: new(100)}}}
	Report(r)
	assert.Equal(t, []int{1}, blamedRanks(r))
	assert.Contains(t, r.Verdict.Summary, "(job.c:9), while ranks 0, 2 wait in all_reduce, called from step (job.c:5)")
	assert.Equal(t, []string{"the GPU is 100% busy and has not finished all_reduce: that waits for other ranks, or behind an earlier kernel"}, r.Verdict.Notes)
}

func TestRanksThatGoOnWithEachOtherDoNotExcuseAStuckOne(t *testing.T) {
	moving := inMPI("MPI_Recv", 5)
	moving.Threads[0].Activity.LeftExchange = true
	assert.Equal(t, report.Slow, underLauncher("", moving, moving).Verdict.Kind)

	r := underLauncher("", moving, moving, inOwnCode("S", "save"))
	assert.Equal(t, report.Blocked, r.Verdict.Kind)
	assert.Equal(t, []int{2}, blamedRanks(r))
}

func TestCollectivesOfSomeRanksDoNotExcuseOneThatSleeps(t *testing.T) {
	moving := inMPI("MPI_Allreduce", 5)
	moving.Threads[0].Activity.LeftCollective = true
	assert.Equal(t, report.Slow, underLauncher("", moving, moving, inOwnCode("R", "solve")).Verdict.Kind)

	r := underLauncher("", moving, moving, inOwnCode("S", "save"))
	assert.Equal(t, report.Blocked, r.Verdict.Kind)
	assert.Equal(t, []int{2}, blamedRanks(r))
}
