package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func hung(frames ...Frame) *Report {
	return &Report{
		Outcome: OutcomeTimeout, ExitCode: 124, Elapsed: 20, Limit: &Limit{Flag: "--timeout", Seconds: 20},
		Verdict:   &Verdict{Kind: Spin, Certainty: Likely, Summary: "it spins", Culprits: []int{7}},
		Processes: []Process{{PID: 7, Threads: []Thread{{TID: 7, Name: "test", State: "R", Blamed: true, Frames: frames}}}},
	}
}

func ownFrame(function string) Frame {
	return Frame{Module: "/ci/test", Function: function, File: "/ci/test.c", Line: 9, User: true}
}

func TestFirstScreenHoldsTheAnswerOfAnyStack(t *testing.T) {
	var frames []Frame
	for i := range 200 {
		frames = append(frames, Frame{Module: "/lib/libdeep.so", Function: fmt.Sprint("layer", i)})
	}
	frames = append(frames, ownFrame("call_library"))
	for i := range 200 {
		frames = append(frames, ownFrame(fmt.Sprint("caller", i)))
	}
	r := hung(frames...)
	r.OutputTail = []Line{{Text: "[ RUN ] A.B", Count: 1, At: 1}}
	r.Processes[0].UnflushedOutput = "step 6\nstep 7\n"
	r.Gaps = []Gap{{"kernel_stack", "a", "b"}, {"kernel_log", "c", "d"}, {"python", "unknown version", "upgrade"}}
	screen := strings.Join(strings.Split(r.Text(), "\n")[:screenLines], "\n")
	for _, want := range []string{"hangwatch: spin (likely), ended at the 20s limit", "layer0 ", "layer199 ", "> call_library", "19s ago: [ RUN ] A.B", "flushed: step 7", "unknown version"} {
		assert.Contains(t, screen, want)
	}
}

func TestRecursionIsCounted(t *testing.T) {
	var frames []Frame
	for range 300 {
		frames = append(frames, ownFrame("ping"), ownFrame("pong"))
	}
	text := hung(append(frames, ownFrame("main"))...).Text()
	assert.Contains(t, text, "the last 2 frames, 299 more times")
	assert.Contains(t, text, "main")
	assert.Less(t, strings.Count(text, "\n"), 12)
}

func TestUnnamedFrameShowsModuleAndOffset(t *testing.T) {
	assert.Contains(t, hung(Frame{Module: "/lib/libcuda.so.1", Offset: 0x2f10}).Text(), "libcuda.so.1+0x2f10")
}

func TestTextStaysText(t *testing.T) {
	const hostile = "::error::a\x1b]0;x\x07\r\n::error::b\u202e\x9b##[error]c"
	r := hung(ownFrame(hostile))
	r.Test, r.Verdict.Summary, r.Processes[0].Threads[0].Name = hostile, hostile, hostile
	r.OutputTail = []Line{{Text: hostile}, {Text: hostile}}
	for line := range strings.Lines(r.Text()) {
		assert.NotRegexp(t, `^\s*::|[\x00-\x09\x0b-\x1f\x{202e}\x{9b}]|##\[`, line)
	}
	assert.Contains(t, r.ColorText(), "\x1b[1;31mhangwatch:")
	assert.NotContains(t, r.ColorText(), "\x1b]")
}

func TestRankList(t *testing.T) {
	assert.Equal(t, "rank 2", Group{Ranks: []int{2}}.RankList())
	assert.Equal(t, "ranks 0-2, 5", Group{Ranks: []int{0, 1, 2, 5}}.RankList())
}

func pythonFrame(function, file string) Frame {
	return Frame{Language: "python", Module: "/env/bin/python3", Function: function, File: file, Line: 5, User: strings.HasPrefix(file, "/ci/")}
}

func pythonStack() (frames []Frame) {
	const site = "/env/lib/python3.12/site-packages/"
	for _, f := range []Frame{
		{Module: "/lib/libc.so.6", Function: "fopen"},
		{Module: "/env/lib/libtorch_cpu.so", Function: "Writer::setup"},
		{Module: "/env/lib/libtorch_cpu.so", Function: "Writer<" + strings.Repeat("std::vector<int>, ", 5) + "int>::open"},
		{Module: "/env/lib/libtorch_python.so", Function: "pybind11::cpp_function::dispatcher"},
		pythonFrame("save", site+"torch/serialization.py"),
		pythonFrame("checkpoint", "/ci/train.py"),
		pythonFrame("_call_impl", site+"torch/nn/module.py"),
		pythonFrame("_wrapped_call_impl", site+"torch/nn/module.py"),
		pythonFrame("test_train", "/ci/train.py"),
		pythonFrame("_multicall", site+"pluggy/_callers.py"),
		pythonFrame("_run_code", "<frozen runpy>"),
	} {
		if frames = append(frames, f); f.isPython() {
			frames = append(frames, Frame{Module: f.Module, Function: "_PyEval_EvalFrameDefault"}, Frame{Module: f.Module})
		}
	}
	return frames
}

func TestPythonsMachineryIsFolded(t *testing.T) {
	r := hung(pythonStack()...)
	r.Processes[0].Threads[0].Locals = []Local{{Frame: 7, Name: "path", Value: "'model.pt'"}, {Frame: 7, Name: "step", Value: "3"}}
	assert.Contains(t, r.Text(), `
    fopen              libc.so.6
    Writer<...>::open  libtorch_cpu.so (+1 frame)
    save               serialization.py:5
  > checkpoint         train.py:5
      path = 'model.pt', step = 3
    ... 2 frames in torch
    test_train         train.py:5
    ... 2 frames in pluggy, runpy
`)
	page := written(t, r.WriteHTML)
	assert.NotRegexp(t, "PyEval|pybind11|std::vector", page)
	assert.Contains(t, page, `<li class="folded"><code>_multicall`)
	assert.Contains(t, page, "path = 'model.pt'")
}

func TestACrashKeepsEveryFrameOfItsCall(t *testing.T) {
	r := hung(pythonStack()...)
	r.Processes[0].Death = &Death{Signal: "SIGSEGV", TID: 7}
	assert.Contains(t, r.Text(), "Writer::setup")
}

func TestNoFrameIsDrawnTwice(t *testing.T) {
	var frames []Frame
	for i := range 30 {
		frames = append(frames, Frame{Module: "/lib/libdeep.so", Function: fmt.Sprint("layer", i)})
	}
	for i := range 30 {
		frames = append(frames, ownFrame(fmt.Sprint("caller", i)))
	}
	text := hung(frames...).Text()
	for _, f := range frames {
		assert.Equal(t, 1, strings.Count(text, " "+f.Function+" "), f.Function)
	}
}

func TestShortNameKeepsOperators(t *testing.T) {
	arguments := "<std::map<int, std::basic_string<char>>, std::allocator<int>>"
	assert.Equal(t, "Log<...>::operator<<", Frame{Function: "Log" + arguments + "::operator<<"}.ShortName())
	assert.Equal(t, "Ptr<...>::operator->", Frame{Function: "Ptr" + arguments + "::operator->"}.ShortName())
	nested := "Trainer.fit_until_converged.<locals>.on_step_end"
	assert.Equal(t, nested, pythonFrame(nested, "/ci/train.py").ShortName())
}

func TestAnUnnamedFrameIsNamedByItsCaller(t *testing.T) {
	caller := ownFrame("release")
	caller.Calls = "hipFree"
	assert.Regexp(t, `hipFree +libamdhip64.so\+0x10 \(named by its caller\)`, hung(Frame{Module: "/lib/libamdhip64.so", Offset: 0x10}, caller).Text())
}

func TestATaskIsLabelledByItsNameOrElseItsCoroutine(t *testing.T) {
	task := Thread{Task: 2, Name: "Task-7", Frames: []Frame{pythonFrame("fetch", "/ci/app.py"), pythonFrame("crawl", "/ci/app.py")}}
	assert.Equal(t, "crawl (task 2)", task.Label(&Process{PID: 7}))
	task.Name = "crawler"
	assert.Equal(t, "crawler (task 2)", task.Label(&Process{PID: 7}))
}

func TestTheTableOfRanksIsOnTheFirstScreen(t *testing.T) {
	r := hung(ownFrame("save"))
	r.Ranks = []RankSet{
		{Ranks: []int{2}, Hosts: []string{"n2"}, State: RankElsewhere, Call: "write", Detail: "blocked", Frame: new(ownFrame("save")), Odd: true},
		{
			Ranks: []int{0, 1, 3}, Hosts: []string{"n1", "n2", "n3"}, State: RankInCollective, Call: "all_reduce", Frame: new(ownFrame("step")),
			Collective: &Collective{Group: "0", Sequence: 9, Name: "all_reduce", Input: "float32[4]"},
		},
		{Ranks: []int{4}, State: RankMissing},
	}
	assert.Contains(t, r.Text(), `  it spins
    ranks   host           in                        at
  > 2       n2             write (blocked)           save (test.c:9)
    0-1, 3  n1 and 2 more  all_reduce #9 float32[4]  step (test.c:9)
    4                      missing
`)
	assert.Contains(t, written(t, r.WriteHTML), `<tr class="odd"><td title="2">2</td>`)

	for rank := range 20 {
		r.Ranks = append(r.Ranks, RankSet{Ranks: []int{5 + rank}, State: RankElsewhere, Frame: new(ownFrame(fmt.Sprint("place", rank)))})
	}
	screen, rest, _ := strings.Cut(r.Text(), "\n\n")
	assert.Contains(t, screen, "19 more ranks at 19 other places")
	assert.Contains(t, rest, "place19")
}

func TestARankIsNotShownInACollectiveThatItHasFinished(t *testing.T) {
	set := RankSet{State: RankInCollective, Call: "all_reduce", Collective: &Collective{Group: "0", Sequence: 10, Name: "barrier", Finished: true}}
	assert.Equal(t, "all_reduce, after barrier #10", set.doing())
}

// With NCCL they all poll at their next wait for the GPU.
func TestRanksAtOneLineWaitInTheirOwnCollectives(t *testing.T) {
	r := hung(ownFrame("step"))
	first := r.Processes[0]
	r.Processes = nil
	for rank, call := range []string{"all_reduce", "broadcast"} {
		p, thread := first, first.Threads[0]
		thread.TID, thread.State = first.PID+rank, "R"
		p.PID, p.Rank, p.Threads = thread.TID, &rank, []Thread{thread}
		r.Processes = append(r.Processes, p)
		r.Ranks = append(r.Ranks, RankSet{Ranks: []int{rank}, State: RankInCollective, Call: call, Frame: &thread.Frames[0]})
	}
	r.Verdict.Culprits = append(r.Verdict.Culprits, first.PID+1)
	assert.Contains(t, r.Text(), "in ranks 0-1 · waits in all_reduce or broadcast\n")
}

// BenchmarkDeepCrowd draws 500 threads of up to 1,000 frames, no two alike.
func BenchmarkDeepCrowd(b *testing.B) {
	r := hung(ownFrame("main"))
	for i := range 500 {
		frames := slices.Repeat([]Frame{ownFrame("left"), ownFrame("right")}, 250+i/2)
		r.Groups = append(r.Groups, Group{}, Group{})
		r.Processes[0].Threads = append(r.Processes[0].Threads, Thread{TID: 8 + i, State: "S", Group: 1 + i, Frames: frames})
	}
	b.Run("text", func(b *testing.B) {
		for b.Loop() {
			r.Text()
		}
	})
	b.Run("html", func(b *testing.B) {
		for b.Loop() {
			_ = r.WriteHTML(io.Discard)
		}
	})
}
