package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// A rankFinding explains one rank as if it ran alone.
type rankFinding struct {
	finding
	rank  int
	host  string
	state report.RankState
	// frames is the stack of its main thread, and call the communication that this is in.
	frames []report.Frame
	call   communication
	// detail goes into the table beside the call.
	detail string
	// runs says that its main thread computes.
	runs bool
	// bystander says that it ended only because the job did.
	bystander bool
	endedAt   time.Time

	history    []report.Collective
	collective *report.Collective
}

// A suspicion says how much a rank's own state suggests that the others wait for it.
type suspicion int

const (
	noEvidence suspicion = iota
	inCollective
	inExchange
	absent
	elsewhere
	inTrouble
	failed
)

func (r *rankFinding) suspicion() suspicion {
	switch {
	case r.bystander, r.state == report.RankUnknown:
		return noEvidence
	case r.state == report.RankInCollective, r.state == report.RankOnGPU:
		return inCollective
	case r.state == report.RankInExchange:
		return inExchange
	case r.Kind == report.Crash, r.Kind == report.OOM, r.Kind == report.GPUFault:
		return failed
	case r.state == report.RankMissing, r.state == report.RankExited:
		return absent
	case r.isInTrouble():
		return inTrouble
	}
	return elsewhere
}

// isInTrouble reports whether no other rank could help it.
func (f *finding) isInTrouble() bool {
	return f.Kind == report.Deadlock || f.Kind == report.Stopped || f.Kind == report.Uninterruptible || f.Blame == report.BlameMachine
}

// compareLocalRanks explains a tree that holds ranks of a job, and sets the report's table of them.
func (g *graph) compareLocalRanks() (finding, bool) {
	g.report.Ranks = nil
	trees, launched := g.rankTrees()
	if len(trees) == 0 {
		return finding{}, false
	}
	// hangwatch runs inside the launcher, or was attached to one rank. The others are not its to see.
	if isInside := !launched || g.report.Rank != nil; isInside && len(trees) == 1 {
		return g.loneRank(trees[0])
	}
	ranks := withExceptions(g.examineRanks(trees), g.report)
	if len(ranks) == 1 && g.report.WorldSize < 2 {
		return finding{}, false
	}
	var f finding
	f, g.report.Ranks = compareRanks(ranks, g.report.WorldSize)
	return f, true
}

// loneRank explains a rank that waits for others which cannot be seen.
func (g *graph) loneRank(tree []*process) (finding, bool) {
	r := g.examineRank(tree, nil)
	readHistories([]*rankFinding{r})
	if !r.waits() || r.Kind == report.GPUWait || g.report.WorldSize == 1 {
		return finding{}, false
	}
	f := r.finding
	f.Summary, f.Blame = named([]int{r.rank})+" waits for other ranks"+r.where(), report.BlameUnknown
	f.Advice = "this report holds one rank: give those of all to `hangwatch show`, which names the one that they wait for"
	return f, true
}

// failedRank explains a launcher that gave up because a rank crashed or raised.
func (g *graph) failedRank() (finding, bool) {
	g.report.Ranks = nil
	if g.report.Rank != nil {
		return finding{}, false
	}
	var ranks []*rankFinding
	for _, p := range g.processes {
		if p.Rank != nil && p.PID != g.report.PID && p.Death != nil && IsCrash(p.Death.Signal) {
			ranks = append(ranks, g.examineRank([]*process{p}, nil))
		}
	}
	sets := setsOf(withExceptions(ranks, g.report))
	if len(sets) == 0 || sets[0][0].suspicion() != failed {
		return finding{}, false
	}
	odd := suspects(sets)
	f := blameOdd(odd, nil)
	f.Certainty = report.Likely
	g.report.Ranks = tabulate(sets, func(set rankSet) bool { return set[0] == odd[0][0] })
	return f, true
}

// rankTrees returns each rank's processes, parents first, and whether one of the other processes started them.
func (g *graph) rankTrees() (trees [][]*process, launched bool) {
	// A launcher inherits the rank of the batch script that started it.
	launches := map[*process]bool{}
	for _, p := range slices.Backward(g.processes) {
		if p.parent == nil {
			continue
		}
		startsRank := p.Rank != nil && (p.parent.Rank == nil || *p.parent.Rank != *p.Rank)
		launches[p.parent] = launches[p.parent] || launches[p] || startsRank
	}
	index := map[int]int{}
	for _, p := range g.processes {
		launched = launched || launches[p]
		// Under Lightning, rank 0 starts the others and then trains too.
		onlyLaunches := launches[p] && len(p.Collectives) == 0
		if p.Rank == nil || onlyLaunches {
			continue
		}
		if _, seen := index[*p.Rank]; !seen {
			index[*p.Rank], trees = len(trees), append(trees, nil)
		}
		trees[index[*p.Rank]] = append(trees[index[*p.Rank]], p)
	}
	return trees, launched
}

func (g *graph) examineRanks(trees [][]*process) (ranks []*rankFinding) {
	for _, tree := range trees {
		ranks = append(ranks, g.examineRank(tree, nil))
	}
	return ranks
}

// examineRank explains the processes of one rank. stored is the verdict that its own report gave, or nil.
func (g *graph) examineRank(tree []*process, stored *finding) *rankFinding {
	top := tree[0]
	r := &rankFinding{rank: *top.Rank, host: cmp.Or(top.Host, g.report.Host), state: report.RankElsewhere}
	if top.Death != nil {
		r.ended(g.crash(top), top.Death)
		r.endedAt = timeOf(g.report, top.Death.At)
		return r
	}
	main := mainThreadOf(tree)
	call, communicates := communicationOf(main)
	switch {
	case stored != nil:
		r.finding = *stored
	case communicates && main.state != waitsForGPU:
	case communicates:
		r.finding = g.describe(main)
	default:
		r.finding = g.explain(top.lead)
	}
	// The main thread may only wait for the one that communicates.
	if !communicates && len(r.culprits) == 1 {
		if call, communicates = communicationOf(r.culprits[0]); communicates || main == nil {
			main = r.culprits[0]
		}
	}
	if main == nil || len(main.Frames) == 0 {
		if len(r.culprits) == 0 {
			r.state = report.RankUnknown
		}
		return r
	}
	r.frames, r.history = main.Frames, main.process.Collectives
	switch {
	case r.Kind == report.GPUFault:
		r.state, r.detail = report.RankCrashed, "a GPU fault"
	case r.Blame == report.BlameMachine:
	case communicates:
		r.waitsIn(call, main)
	case main.state == waitsForGPU && !r.isInTrouble():
		r.state, r.call = report.RankOnGPU, communication{name: main.gpu.Call}
	}
	if r.state == report.RankElsewhere {
		r.runs, r.call.name, r.detail = main.state == busy, libraryCall(main), doing(main)
	}
	return r
}

// mainThreadOf returns the main thread of the process that does a rank's work, which a shell may have started; nil if none shows it.
func mainThreadOf(tree []*process) *thread {
	for _, p := range tree {
		if _, communicates := communicationOf(p.lead); communicates {
			return p.lead
		}
	}
	for _, p := range tree {
		if p.lead != nil && p.lead.hasUser() {
			return p.lead
		}
	}
	return nil
}

// waitsIn replaces what was found of the rank: however busily a library polls, the rank only waits.
func (r *rankFinding) waitsIn(call communication, t *thread) {
	r.state, r.call = call.state, call
	if r.Kind != report.GPUWait && r.Kind != report.Slow {
		r.finding = newFinding(report.Blocked, report.Likely, "", "")
	}
	r.culprits = []*thread{t}
}

// ended records a rank's death, of which crash is the account.
func (r *rankFinding) ended(crash finding, death *report.Death) {
	r.finding, r.state, r.detail = crash, report.RankExited, deathText(death)
	switch {
	case IsCrash(death.Signal):
		r.state = report.RankCrashed
		if len(crash.culprits) > 0 {
			r.frames = crash.culprits[0].Frames
		}
	case death.Signal == "SIGKILL":
		r.Certainty = report.Likely
	case death.Signal != "":
		r.bystander = true // a launcher ends its ranks so
	case death.ExitCode == 0:
		r.finding = newFinding(report.Blocked, report.Likely, "", "")
	default:
		r.Certainty = report.Likely
	}
}

// libraryCall names the function that the user's code called.
func libraryCall(t *thread) string {
	if !t.hasUser() {
		return ""
	}
	frames := t.library()
	if slices.ContainsFunc(t.Frames, isPython) {
		frames = slices.DeleteFunc(slices.Clone(frames), func(f report.Frame) bool { return !isPython(f) })
	}
	for _, f := range slices.Backward(frames) {
		isDecorator := strings.Contains(f.Function, "<locals>")
		if f.Function != "" && !isDecorator {
			return f.ShortName()
		}
	}
	return ""
}

// doing says in a few words what a thread that is in no communication does.
func doing(t *thread) string {
	switch t.state {
	case busy:
		return "running"
	case stopped:
		return "stopped"
	case wedged:
		return "stuck in the kernel"
	case waitsForGPU:
		return "waits for its GPU"
	case polling:
		return "polling"
	}
	if t.wait.Kind == report.WaitSleep {
		return "asleep"
	}
	return "blocked"
}

// where completes "it waits", as in " in all_reduce, called from train (train.py:9)".
func (r *rankFinding) where() string {
	text := " in " + cmp.Or(r.call.name, "a collective")
	if place := userPlace(r.frames); place != "" {
		text += ", called from " + place
	}
	return text
}
