// Package report holds what hangwatch found, as plain data, and draws it as
// text, JSON, JUnit XML or HTML. docs/report.md describes each field.
//
// Every string in a report may come from the watched program. The renderers
// escape it for their medium; other readers must do the same.
package report

import (
	"strconv"
	"strings"
	"time"
)

// Schema is the version of the JSON format. Fields are added without changing it.
const Schema = 1

// A Report describes one run of a command, one snapshot of a running tree, or
// several of them merged.
type Report struct {
	Schema   int      `json:"schema"`
	Command  []string `json:"command"`
	PID      int      `json:"pid,omitempty"`
	Outcome  Outcome  `json:"outcome"`
	ExitCode int      `json:"exit_code"`
	// Signal names the signal that killed or cancelled the command, such as "SIGTERM".
	Signal string `json:"signal,omitempty"`
	// Test is the test that was running, if known.
	Test string `json:"test,omitempty"`
	// Tests lists the tests that were seen to end, in that order.
	Tests []TestResult `json:"tests,omitempty"`
	// Verdict is nil when the command succeeded.
	Verdict *Verdict `json:"verdict,omitempty"`

	Host    string    `json:"host,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Elapsed runs from the start to the capture or the exit.
	Elapsed Seconds `json:"elapsed"`
	// Limit is the limit that ended the run.
	Limit *Limit `json:"limit,omitempty"`
	// Rank is set when hangwatch itself ran as one rank of a job.
	Rank *int `json:"rank,omitempty"`
	// WorldSize is the number of ranks that the launcher announced.
	WorldSize int `json:"world_size,omitempty"`
	// Ranks says where the ranks of a parallel job stand, the odd ones first.
	Ranks []RankSet `json:"ranks,omitempty"`

	Processes []Process `json:"processes"`
	Groups    []Group   `json:"groups"`
	Timeline  []Poll    `json:"timeline"`
	// Survivors lists the processes that outlived SIGKILL.
	Survivors []int `json:"survivors,omitempty"`

	OutputTail []Line `json:"output_tail"`
	// RankTracebacks holds the frames and last lines of the exceptions that ended ranks, from anywhere in the output.
	RankTracebacks []Line   `json:"rank_tracebacks,omitempty"`
	Progress       Progress `json:"progress,omitzero"`
	Faults         []Fault  `json:"faults"`

	KernelLog KernelLog `json:"kernel_log"`
	GPU       *GPU      `json:"gpu,omitempty"`
	OnHang    *Hook     `json:"on_hang,omitempty"`
	Rerun     *Rerun    `json:"rerun,omitempty"`

	// Runs has one entry for each run under --repeat.
	Runs []Run `json:"runs,omitempty"`
	// Checks is what "hangwatch doctor" tried.
	Checks []Check `json:"checks,omitempty"`

	Gaps []Gap `json:"gaps"`
}

// Outcome says how a run ended.
type Outcome string

// The ways in which a run ends.
const (
	OutcomeExited      Outcome = "exited"
	OutcomeSignaled    Outcome = "signaled"
	OutcomeTimeout     Outcome = "timeout"
	OutcomeIdle        Outcome = "idle"
	OutcomeDeadlock    Outcome = "deadlock"
	OutcomeInterrupted Outcome = "interrupted"
	OutcomeSnapshot    Outcome = "snapshot"
)

// A Limit is a time limit and the flag that set it.
type Limit struct {
	Flag    string  `json:"flag"`
	Seconds Seconds `json:"seconds"`
}

// A Gap is something that could not be read.
type Gap struct {
	Source string `json:"source"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy"`
}

// A Line is a line of output and how often it came in a row, timestamps aside.
type Line struct {
	Text  string `json:"text"`
	Count int    `json:"count"`
	// At is when it last came, counted from the start.
	At Seconds `json:"at"`
}

// Progress is the evidence on whether the command was still getting anywhere.
type Progress struct {
	// Watched is false when the output did not pass through hangwatch.
	Watched bool `json:"watched"`
	// Unread says that the command was held up because nobody read that output.
	Unread bool `json:"unread,omitempty"`
	// LastOutput is when the last byte came, counted from the start.
	LastOutput Seconds `json:"last_output,omitempty"`
	// News holds the latest moments, oldest first, at which the output said
	// something that it had not said shortly before.
	News []Seconds `json:"news,omitempty"`
	// Repeats counts the lines since the last news.
	Repeats int `json:"repeats,omitempty"`
	// Other describes progress seen outside the output, such as a growing file.
	Other string `json:"other,omitempty"`
	// Trend says how the latest new lines differ from each other.
	Trend Trend `json:"trend,omitempty"`
	// Signs lists what else kept changing shortly before the capture.
	Signs []Sign `json:"signs,omitempty"`
	// Writers lists the threads that kept writing, to any place, in that time.
	Writers []int `json:"writers,omitempty"`
}

// A Hook is the result of the --on-hang command.
type Hook struct {
	Command  string   `json:"command"`
	ExitCode int      `json:"exit_code"`
	TimedOut bool     `json:"timed_out,omitempty"`
	Output   []string `json:"output"`
}

// A Rerun is the result of the second run under --rerun-traced.
type Rerun struct {
	// Env holds the variables that were added.
	Env      map[string]string `json:"env"`
	Outcome  Outcome           `json:"outcome"`
	ExitCode int               `json:"exit_code"`
	// Reproduced says whether it hung or faulted again.
	Reproduced bool     `json:"reproduced"`
	Verdict    *Verdict `json:"verdict,omitempty"`
	OutputTail []Line   `json:"output_tail"`
}

// A Run is one run under --repeat.
type Run struct {
	Run      int     `json:"run"`
	Outcome  Outcome `json:"outcome"`
	ExitCode int     `json:"exit_code"`
	Elapsed  Seconds `json:"elapsed"`
	// Fingerprint is equal for the same failure and empty for a pass.
	Fingerprint string `json:"fingerprint"`
	// Report is set on the first run with each fingerprint.
	Report *Report `json:"report,omitempty"`
}

// A Check is one source or capture route that "hangwatch doctor" tried.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Seconds is a length of time, or a moment counted from the start of the run.
type Seconds float64

// SecondsOf converts d, to the millisecond.
func SecondsOf(d time.Duration) Seconds { return Seconds(d.Milliseconds()) / 1000 }

// An Address is a number that JSON holds as a hex string, since many readers
// round integers past 2^53.
type Address uint64

func (a Address) String() string { return "0x" + strconv.FormatUint(uint64(a), 16) }

// MarshalText implements encoding.TextMarshaler.
func (a Address) MarshalText() ([]byte, error) {
	return strconv.AppendUint(append(make([]byte, 0, 18), "0x"...), uint64(a), 16), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(string(text), "0x"), 16, 64)
	*a = Address(n)
	return err
}
