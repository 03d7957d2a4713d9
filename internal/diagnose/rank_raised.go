package diagnose

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/usercode"
	"github.com/hangwatch/hangwatch/report"
)

// An exception is one that Python printed as it ended a rank's program.
type exception struct {
	// rank is the one in the prefix that PyTorch gives each line, or noRank.
	rank int
	// text is the last line, such as "ValueError: no such shard".
	text string
	// frames is innermost first.
	frames []report.Frame
	at     report.Seconds
}

const noRank = -1

var (
	rankPrefix    = lazyRegexp(`\[rank(\d{1,7})\]: ?`)
	tracebackLine = lazyRegexp(`^\s+File "(.+)", line (\d{1,9}), in (.+)$`)
	exceptionLine = lazyRegexp(`^[A-Za-z_][\w.]*(:|$)`)
)

// exceptionsOf adds to the ranks' tracebacks those that only the tail has, such as those with no rank before each line.
func exceptionsOf(rep *report.Report) []exception {
	found := exceptionsIn(rep.RankTracebacks)
	for _, e := range exceptionsIn(rep.OutputTail) {
		if !slices.ContainsFunc(found, func(known exception) bool { return known.rank == e.rank }) {
			found = append(found, e)
		}
	}
	return found
}

// exceptionsIn returns each rank's last exception, in the order in which the ranks first raised. Their lines may be interleaved.
func exceptionsIn(output []report.Line) (found []exception) {
	open := map[int][]report.Frame{}
	for _, line := range output {
		rank, text := noRank, line.Text
		if at := rankPrefix().FindStringSubmatchIndex(text); at != nil {
			rank, _ = strconv.Atoi(text[at[2]:at[3]])
			text = text[at[1]:]
		}
		if match := tracebackLine().FindStringSubmatch(text); match != nil {
			number, _ := strconv.Atoi(match[2])
			open[rank] = append(open[rank], report.Frame{Language: "python", File: match[1], Line: number, Function: match[3]})
			continue
		}
		if open[rank] == nil || !exceptionLine().MatchString(text) {
			continue
		}
		e := exception{rank, strings.TrimSpace(text), open[rank], line.At}
		delete(open, rank)
		slices.Reverse(e.frames)
		usercode.Mark(e.frames)
		if i := slices.IndexFunc(found, func(other exception) bool { return other.rank == rank }); i >= 0 {
			found[i] = e
		} else {
			found = append(found, e)
		}
	}
	return found
}

// followsAnother reports whether the exception only says that another rank has gone or is late.
func (e exception) followsAnother() bool {
	text := strings.ToLower(e.text)
	return slices.ContainsFunc([]string{"connection closed by peer", "connection reset by peer", "timed out waiting", "distnetworkerror", "diststoreerror"},
		func(words string) bool { return strings.Contains(text, words) })
}

// raised makes the exception what is known of the rank.
func (r *rankFinding) raised(e exception) {
	const longest = 160
	r.state, r.call, r.frames, r.detail = report.RankRaised, communication{}, e.frames, e.text
	if len(e.text) > longest {
		r.detail = strings.ToValidUTF8(e.text[:longest], "") + "..."
	}
	r.bystander = e.followsAnother()
	r.finding = newFinding(report.Crash, report.Likely, "it raised "+r.detail+inPlace(e.frames), "its traceback is in the output")
}

// withExceptions marks the ranks whose programs an exception has ended, and adds those that have since exited.
func withExceptions(ranks []*rankFinding, rep *report.Report) []*rankFinding {
	// A rank that is in the user's code again has been restarted.
	hasEnded := func(r *rankFinding) bool { return r.state != report.RankCrashed && len(userFrames(r.frames)) == 0 }
	for _, e := range exceptionsOf(rep) {
		i := slices.IndexFunc(ranks, func(r *rankFinding) bool { return r.rank == e.rank })
		if e.rank == noRank {
			// Under mpi4py the lines have no prefix, but the rank waits in MPI_Finalize with no Python left on its stack.
			finalizes := func(r *rankFinding) bool { return r.call.ends() && !slices.ContainsFunc(r.frames, isPython) }
			if i = slices.IndexFunc(ranks, finalizes); i < 0 || slices.ContainsFunc(ranks[i+1:], finalizes) {
				continue
			}
		}
		if i < 0 {
			i, ranks = len(ranks), append(ranks, &rankFinding{rank: e.rank, host: rep.Host})
		}
		if hasEnded(ranks[i]) {
			ranks[i].raised(e)
			ranks[i].endedAt = timeOf(rep, e.at)
		}
	}
	return ranks
}
