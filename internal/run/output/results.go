package output

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// Past maxResults only failures are kept, and past maxWithFailures none.
const (
	maxResults      = 20_000
	maxWithFailures = 25_000
)

// results lists the tests that have ended, each name once.
type results struct {
	list  []report.TestResult
	index map[string]int
}

// add may be told of one end many times: by each rank, and as a line grows. A failure stands.
func (r *results) add(name string, outcome report.TestOutcome, took time.Duration) {
	name, elapsed := shorten(name, maxName), report.SecondsOf(took)
	if i, known := r.index[name]; known {
		if r.list[i].Outcome != report.TestFailed {
			r.list[i].Outcome = outcome
		}
		r.list[i].Elapsed = max(r.list[i].Elapsed, elapsed)
		return
	}
	room := maxResults
	if outcome == report.TestFailed {
		room = maxWithFailures
	}
	if name == "" || len(r.list) >= room {
		return
	}
	if r.index == nil {
		r.index = map[string]int{}
	}
	r.index[name] = len(r.list)
	r.list = append(r.list, report.TestResult{Name: name, Outcome: outcome, Elapsed: elapsed})
}

// retry forgets the failure of a test that is run again.
func (r *results) retry(name string) {
	if i, known := r.index[name]; known {
		r.list[i].Outcome = report.TestUnknown
	}
}

// finish ends the running test with that id, if there is one.
func (t *tests) finish(id string, outcome report.TestOutcome, now time.Time) {
	if running := t.find(id); running != nil {
		t.results.add(running.name, outcome, now.Sub(running.since))
		t.end(id)
	}
}

// statedTime reads the time with which a line ends, as in "(12 ms)", "(0.01s)" and "0.20 sec".
func statedTime(line string) (time.Duration, bool) {
	line = strings.TrimRight(line, ") \n")
	for _, unit := range []struct {
		suffix string
		length time.Duration
	}{{" ms", time.Millisecond}, {" sec", time.Second}, {"s", time.Second}} {
		if rest, ok := strings.CutSuffix(line, unit.suffix); ok {
			count, err := strconv.ParseFloat(rest[len(strings.TrimRight(rest, "0123456789.")):], 32)
			return time.Duration(min(count, 1e9) * float64(unit.length)).Round(time.Millisecond), err == nil
		}
	}
	return 0, false
}

// Results returns the tests whose end the output has told, in that order.
func (s *Scanner) Results() []report.TestResult {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tests.results.list)
}

// SawTests reports whether the output has announced any test.
func (s *Scanner) SawTests() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tests.announced
}

// GoesPast reports whether output that is yet to come tells of the end of a test, or of the start of another.
func GoesPast(text, test string) bool {
	var now time.Time
	s := NewScanner(now)
	s.Stream().Scan([]byte(text), now)
	running, _ := s.Test()
	hasEnded := slices.ContainsFunc(s.Results(), func(result report.TestResult) bool { return result.Name == test })
	anotherBegan := s.SawTests() && running != test
	return hasEnded || anotherBegan
}

// CountPytestFailures counts the letters F and E in the rows that pytest prints without -v.
func CountPytestFailures(tail []report.Line) (failures int) {
	row := regexp.MustCompile(`^(?:.*\.py )?([.sxXFERu,]+)(?: +\[ *\d+%\])?$`)
	for _, line := range tail {
		if match := row.FindStringSubmatch(withoutStamp(line.Text)); match != nil {
			failures += line.Count * (strings.Count(match[1], "F") + strings.Count(match[1], "E"))
		}
	}
	return failures
}
