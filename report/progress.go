package report

// A Trend says how a series of lines, files or commands changes. It is empty when each is just new.
type Trend string

// The trends.
const (
	// TrendRising means that a measure of work keeps going one way.
	TrendRising Trend = "rising"
	// TrendCounting means that a number goes up by one each time, and so may count only the lines themselves.
	TrendCounting Trend = "counting"
	// TrendWandering means that only numbers change, and none of them keeps its direction.
	TrendWandering Trend = "wandering"
)

// A Sign is something that kept changing outside the output, and so may be progress.
type Sign struct {
	// Text completes "it was still".
	Text  string `json:"text"`
	PID   int    `json:"pid"`
	Trend Trend  `json:"trend,omitempty"`
}

// A TestResult is how one test of the command ended.
type TestResult struct {
	Name    string      `json:"name"`
	Outcome TestOutcome `json:"outcome"`
	Elapsed Seconds     `json:"elapsed"`
}

// A TestOutcome is what a harness said of a test.
type TestOutcome string

// The outcomes of a test.
const (
	TestPassed  TestOutcome = "passed"
	TestFailed  TestOutcome = "failed"
	TestSkipped TestOutcome = "skipped"
	// TestUnknown is that of a test that was seen to run, but whose result was not printed.
	TestUnknown TestOutcome = "unknown"
)
