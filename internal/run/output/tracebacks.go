package output

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// rankFrame is in each frame of a traceback that PyTorch prints for a rank, as in `[rank1]:   File "train.py"`.
	rankFrame = `]:   File "`
	// tracebackLines is how many lines are kept, and tracebackWidth how many bytes of each.
	tracebackLines, tracebackWidth = 1024, 512
	// tracebackPatience is how many other lines may come between two of a traceback.
	tracebackPatience = 256
)

// tracebacks holds the frames and the last line of the exceptions that ended ranks. The first
// is the one that matters, and those of its peers and of the launcher push it out of the tail.
type tracebacks struct {
	lines []report.Line
	// open holds the ranks whose traceback has not come to its last line.
	open     map[string]bool
	patience int
}

// wants reports whether the next line is needed even if it has no keyword.
func (t *tracebacks) wants() bool { return len(t.open) > 0 }

func (t *tracebacks) read(line string, at report.Seconds) {
	_, afterBracket, _ := strings.Cut(line, "[rank")
	rank, text, hasRank := strings.Cut(afterBracket, "]: ")
	isUnindented := text != "" && text[0] != ' '
	switch {
	case hasRank && strings.HasPrefix(text, `  File "`) && len(t.open) < tracebackLines:
		if t.open == nil {
			t.open = map[string]bool{}
		}
		t.open[rank], t.patience = true, tracebackPatience
	case t.open[rank] && isUnindented:
		delete(t.open, rank)
	default:
		if t.patience--; t.patience <= 0 {
			clear(t.open)
		}
		return
	}
	if len(t.lines) >= 2*tracebackLines {
		t.lines = t.latest()
	}
	kept := strings.ToValidUTF8(line[:min(len(line), tracebackWidth)], "")
	t.lines = append(t.lines, report.Line{Text: strings.Clone(kept), Count: 1, At: at})
}

func (t *tracebacks) latest() []report.Line {
	return slices.Clone(t.lines[max(len(t.lines)-tracebackLines, 0):])
}
