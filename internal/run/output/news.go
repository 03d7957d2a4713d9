package output

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// recentLines is how many distinct lines a line must differ from to be news.
	recentLines = 32
	maxMoments  = 16
	// newsSpacing is 10 ms, less a margin for rounding.
	newsSpacing report.Seconds = 0.0095
)

// news tells output that gets somewhere from output that only repeats itself.
type news struct {
	recent  [recentLines]string
	next    int
	moments []report.Seconds
	repeats int
}

// read takes a line, or a state of a progress bar, and its [timeless] form.
func (n *news) read(text, key string, at report.Seconds) {
	key = gist(text, key)
	if key == "" || slices.Contains(n.recent[:], key) {
		n.repeats++
		return
	}
	n.recent[n.next], n.next = key, (n.next+1)%recentLines
	n.announce(at)
}

// readUnfinished counts a line that keeps growing, such as a row of dots. The
// start of a known line is no news: a buffered writer cuts lines anywhere.
func (n *news) readUnfinished(line *screenLine, at report.Seconds) {
	seen := line.shown != ""
	if seen && at-line.shownAt < newsSpacing {
		return
	}
	text := line.written()
	if cut := strings.LastIndexAny(text, " \t") + 1; digits(text[cut:]) > 0 && line.dropped == 0 {
		text = text[:cut] // perhaps half of a timestamp
	}
	key := gist(text, timeless(text))
	grew := seen && key != line.shown
	line.shown, line.shownAt = key, at
	if !grew || key == "" {
		return
	}
	onlyMarks := !strings.ContainsFunc(key, func(r rune) bool { return r < 0x80 && isLetter(byte(r)) })
	if onlyMarks || !slices.ContainsFunc(n.recent[:], func(known string) bool { return strings.HasPrefix(known, key) }) {
		n.announce(at)
	}
}

func (n *news) announce(at report.Seconds) {
	n.repeats = 0
	if len(n.moments) > 0 && at-n.moments[len(n.moments)-1] < newsSpacing {
		return
	}
	if len(n.moments) == maxMoments {
		n.moments = slices.Delete(n.moments, 0, 1)
	}
	n.moments = append(n.moments, at)
}

func (n *news) progress() report.Progress {
	return report.Progress{Watched: true, News: slices.Clone(n.moments), Repeats: n.repeats, Trend: n.trend()}
}

// gist removes from the timeless form of text what changes without progress:
// a spinner, and the counters and dots of a line that says that it waits.
func gist(text, key string) string {
	waits := saysItWaits(text)
	if !waits && !strings.ContainsAny(key, `|/-\`) && !strings.Contains(key, "\xe2") {
		return key
	}
	words := strings.Fields(strings.Map(withoutSpinnerGlyph, key))
	kept, previous := words[:0], ""
	for i, word := range words {
		if i == len(words)-1 && !strings.ContainsFunc(word, func(r rune) bool { return r == '=' || r == '#' }) {
			// A spinner may touch the text, but a row of dashes is a progress bar.
			if trimmed := strings.TrimRight(word, `|/-\`); len(word)-len(trimmed) == 1 {
				word = trimmed
			}
		}
		if bare := strings.Trim(word, "[]()"); len(bare) == 1 && strings.Contains(`|/-\`, bare) {
			continue
		}
		if waits && !slices.Contains(unitsOfWork[:], strings.ToLower(strings.TrimRight(previous, ":"))) {
			word = withoutCounters(word)
		}
		if previous = word; word != "" {
			kept = append(kept, word)
		}
	}
	return strings.Join(kept, " ")
}

func withoutSpinnerGlyph(r rune) rune {
	const braille, lastBraille, circles, lastCircle = '⠀', '⣿', '◐', '◓'
	isBraille, isCircle := braille <= r && r <= lastBraille, circles <= r && r <= lastCircle
	if isBraille || isCircle {
		return -1
	}
	return r
}

var (
	waitingWords = [...]string{
		"wait", "waits", "waiting", "waited", "awaiting", "retry", "retrying", "retries", "attempt", "try", "trying",
		"poll", "polling", "still", "reconnecting", "busy", "heartbeat", "keepalive", "spinning", "backoff", "yet",
	}
	finishedWords = [...]string{"processed", "completed", "finished", "passed", "succeeded", "loss"}
	// unitsOfWork are followed by a number that means progress even in a line that waits.
	unitsOfWork = [...]string{
		"step", "epoch", "batch", "item", "chunk", "file", "test", "case", "job", "task", "shard", "frame", "block",
	}
)

func saysItWaits(text string) bool {
	waits := false
	for i := 0; i < len(text); i++ {
		start := i
		for isWord(text, i) {
			i++
		}
		if i-start < 3 || !isLetter(text[start]) {
			continue
		}
		if isOneOf(text[start:i], finishedWords[:]) {
			return false
		}
		waits = waits || isOneOf(text[start:i], waitingWords[:])
	}
	return waits
}

func isOneOf(word string, lowerCase []string) bool {
	for _, other := range lowerCase {
		if len(word) == len(other) && word[0]|0x20 == other[0] && strings.EqualFold(word, other) {
			return true
		}
	}
	return false
}

// withoutCounters drops dots, and the numbers that are not part of a name or a percentage.
func withoutCounters(word string) string {
	if strings.Contains(word, "%") {
		return word
	}
	var kept strings.Builder
	for i := 0; i < len(word); i++ {
		if n := digits(word[i:]); n > 0 && !isWord(word, i-1) {
			i += n - 1
		} else if word[i] != '.' {
			kept.WriteByte(word[i])
		}
	}
	return kept.String()
}
