package gpu

import (
	"cmp"
	"context"
	"maps"

	"github.com/hangwatch/hangwatch/report"
)

// A source is one way to learn about a job's GPUs. [Sources] says when each method is called.
type source interface {
	arm(environ []string) (added map[string]string, gaps []report.Gap)
	look(ctx context.Context, pids []int)
	read(ctx context.Context, job Job, rep *report.Report)
	ask(ctx context.Context, job Job, rep *report.Report)
	close()
}

// passive is embedded by a source for the steps at which it has nothing to do.
type passive struct{}

func (passive) arm([]string) (map[string]string, []report.Gap) { return nil, nil }
func (passive) look(context.Context, []int)                    {}
func (passive) read(context.Context, Job, *report.Report)      {}
func (passive) ask(context.Context, Job, *report.Report)       {}
func (passive) close()                                         {}

// Sources are the chosen sources for one tree. Their methods are called in the order given here.
type Sources struct{ list []source }

// New returns the sources that opts choose.
func New(opts Options) *Sources {
	s := &Sources{list: []source{&stateSource{sysfs: opts.Sysfs}, &queueSource{sysfs: opts.Sysfs}}}
	if opts.Agent {
		s.list = append(s.list, &agentSource{})
	}
	if opts.Debugger {
		s.list = append(s.list, debuggerSource{})
	}
	if opts.Dump { // last, as a dump ends the GPU's work
		s.list = append(s.list, newDumpSource(opts.DumpEnviron))
	}
	return s
}

// Arm returns the variables to add to the environment of a command that is about to start.
func (s *Sources) Arm(environ []string) (added map[string]string, gaps []report.Gap) {
	added = map[string]string{}
	for _, source := range s.list {
		variables, missed := source.arm(environ)
		maps.Copy(added, variables)
		gaps = append(gaps, missed...)
	}
	return added, gaps
}

// Look notes what the processes have on their GPUs, unnoticed. It is called a few
// times shortly before a capture, at the capture, and while a crashing process is held.
func (s *Sources) Look(ctx context.Context, pids []int) {
	for _, source := range s.list {
		source.look(ctx, pids)
	}
}

// Read adds what can be had without disturbing the tree, which may have ended, to a report that has a first verdict.
func (s *Sources) Read(ctx context.Context, job Job, rep *report.Report) {
	for _, source := range s.list {
		source.read(ctx, job, rep)
	}
}

// Ask adds what is slow or disturbs the tree. It is called once the host's evidence is safe.
func (s *Sources) Ask(ctx context.Context, job Job, rep *report.Report) {
	for _, source := range s.list {
		source.ask(ctx, job, rep)
	}
}

// Close removes what Arm has set up.
func (s *Sources) Close() {
	for _, source := range s.list {
		source.close()
	}
}

func addKernels(rep *report.Report, kernels []report.Kernel) {
	if len(kernels) > 0 {
		rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
		rep.GPU.Kernels = append(rep.GPU.Kernels, kernels...)
	}
}

func hasEnded(rep *report.Report) bool {
	return rep.Outcome == report.OutcomeExited || rep.Outcome == report.OutcomeSignaled
}
