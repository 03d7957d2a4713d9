package procpoll

import (
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// A timeline keeps its first polls and its latest, up to these sizes.
const (
	keptFirst       = 4
	maxPolls        = 64
	maxPolledTIDs   = 200_000
	maxPolledGroups = 20_000
)

// A Timeline is a bounded history of samples, in which unchanged ones fold into one.
type Timeline struct {
	// Start is the moment from which times are counted.
	Start time.Time
	polls []report.Poll
}

// Add appends a sample.
func (t *Timeline) Add(s *Sample) {
	at := report.SecondsOf(s.Time.Sub(t.Start))
	poll := report.Poll{At: at, Until: at, Count: 1, Threads: alike(s)}
	if n := len(t.polls) - 1; n >= 0 && slices.EqualFunc(t.polls[n].Threads, poll.Threads, unchanged) {
		poll.At, poll.Count = t.polls[n].At, t.polls[n].Count+1
		t.polls[n] = poll
		return
	}
	t.polls = append(t.polls, poll)
	for len(t.polls) > 2 && t.tooLarge() {
		oldest := min(keptFirst, len(t.polls)/2)
		t.polls = slices.Delete(t.polls, oldest, oldest+1)
	}
}

// Polls returns the history, oldest first.
func (t *Timeline) Polls() []report.Poll { return slices.Clone(t.polls) }

func (t *Timeline) tooLarge() bool {
	tids, groups := 0, 0
	for _, poll := range t.polls {
		groups += len(poll.Threads)
		for _, g := range poll.Threads {
			tids += len(g.TIDs)
		}
	}
	return len(t.polls) > maxPolls || tids > maxPolledTIDs || groups > maxPolledGroups
}

func unchanged(a, b report.PolledThreads) bool {
	return a.State == b.State && a.Syscall == b.Syscall && a.Wchan == b.Wchan && slices.Equal(a.TIDs, b.TIDs)
}

// alike groups the threads of each process that look the same.
func alike(s *Sample) []report.PolledThreads {
	type look struct {
		name, syscall, wchan, stack string
		state                       byte
	}
	var groups []report.PolledThreads
	var cpu []time.Duration
	for _, p := range s.Processes {
		index := map[look]int{}
		for _, t := range p.Threads {
			key := look{name: t.Name, syscall: t.Syscall.Name, wchan: t.Wchan, state: t.State}
			if t.State == 'D' { // only here does the kernel stack say more than wchan
				key.stack = strings.Join(t.KernelStack, "\n")
			}
			i, ok := index[key]
			if !ok {
				i, index[key] = len(groups), len(groups)
				groups = append(groups, report.PolledThreads{
					PID: p.PID, Name: t.Name, State: string(rune(t.State)),
					Syscall: t.Syscall.Name, Wchan: t.Wchan, KernelStack: t.KernelStack,
				})
				cpu = append(cpu, 0)
			}
			groups[i].TIDs = append(groups[i].TIDs, t.TID)
			cpu[i] += t.CPU
			groups[i].CPU = report.SecondsOf(cpu[i])
		}
	}
	return groups
}
