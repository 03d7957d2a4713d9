package report

import (
	"fmt"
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
