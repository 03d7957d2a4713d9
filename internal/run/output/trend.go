package output

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hangwatch/hangwatch/report"
)

// latestLines is how many lines, from the end, say what the output is doing now.
const latestLines = 3

var (
	// tickerWords mark a line whose counter may count only such lines.
	tickerWords = [...]string{
		"tick", "ticks", "beat", "beats", "alive", "ping", "pulse", "seq", "monitor", "watchdog", "health", "healthy", "healthcheck", "stats", "status",
	}
	// clockWords come before a number that rises whatever the program does: the time, and what its own logging uses up.
	clockWords = [...]string{
		"uptime", "up", "elapsed", "time", "t", "ts", "age", "now", "clock", "seconds", "secs",
		"cpu", "mem", "memory", "rss", "vms", "heap", "alloc", "heapalloc", "totalalloc", "gc", "numgc",
	}
)

// TrendOf says how the last whole lines of a text go on. isNew is false if they only repeat earlier ones.
func TrendOf(text string) (trend report.Trend, isNew bool) {
	lines := strings.Split(text, "\n")
	lines = lines[max(0, len(lines)-1-2*recentLines) : len(lines)-1]
	var n news
	for _, line := range lines {
		line = plain([]byte(line[:min(len(line), maxLine)]))
		n.read(line, timeless(line), 0)
	}
	return n.trend(), n.repeats < min(latestLines, max(len(lines)-1, 1))
}

// A measured line is one taken apart into its numbers and the rest.
type measured struct {
	shape   string
	numbers []float64
}

func measure(line string) measured {
	var m measured
	var shape strings.Builder
	for i := 0; i < len(line); {
		if n := identifierLength(line, i); n > 0 {
			shape.WriteByte('?')
			i += n
			continue
		}
		n := digits(line[i:])
		if n == 0 {
			shape.WriteByte(line[i])
			i++
			continue
		}
		if rest := line[i+n:]; strings.HasPrefix(rest, ".") && digits(rest[1:]) > 0 {
			n += 1 + digits(rest[1:])
		}
		if !isOneOf(lastWord(line[:i]), clockWords[:]) {
			number, _ := strconv.ParseFloat(line[i:i+n], 64)
			m.numbers = append(m.numbers, number)
		}
		shape.WriteByte('#')
		i += n
	}
	m.shape = shape.String()
	return m
}

// identifierLength returns the length of a hexadecimal id or address that starts at line[i], or 0.
func identifierLength(line string, i int) int {
	const shortest = 4
	if isWord(line, i-1) {
		return 0
	}
	end := i
	for isWord(line, end) {
		end++
	}
	word := strings.TrimPrefix(line[i:end], "0x")
	isHex := len(word) >= shortest && strings.Trim(word, "0123456789abcdef") == ""
	if isHex && strings.ContainsAny(word, "0123456789") && digits(word) < end-i {
		return end - i
	}
	return 0
}

func lastWord(text string) string {
	text = strings.TrimRight(text, ` :="'`)
	start := len(text)
	for isWord(text, start-1) {
		start--
	}
	return text[start:]
}

// trend compares each of the latest news with the earlier ones of its shape. The best sign wins.
func (n *news) trend() report.Trend {
	var lines []measured
	for _, key := range slices.Concat(n.recent[n.next:], n.recent[:n.next]) {
		if key != "" {
			lines = append(lines, measure(key))
		}
	}
	found := map[report.Trend]bool{}
	for _, line := range lines[max(0, len(lines)-latestLines):] {
		unlike := func(other measured) bool { return other.shape != line.shape || len(other.numbers) != len(line.numbers) }
		found[trendOfAlike(slices.DeleteFunc(slices.Clone(lines), unlike))] = true
	}
	for _, trend := range []report.Trend{report.TrendRising, "", report.TrendCounting, report.TrendWandering} {
		if found[trend] {
			return trend
		}
	}
	return ""
}

func trendOfAlike(lines []measured) report.Trend {
	if len(lines) < latestLines {
		return ""
	}
	isTicker := slices.ContainsFunc(strings.FieldsFunc(lines[0].shape, func(r rune) bool { return !unicode.IsLetter(r) }),
		func(word string) bool { return isOneOf(word, tickerWords[:]) })
	trend := report.TrendWandering
	for column := range lines[0].numbers {
		var ups, downs, byOne, lastChange int
		for i := 1; i < len(lines); i++ {
			step := lines[i].numbers[column] - lines[i-1].numbers[column]
			switch {
			case step == 0:
				continue
			case step < 0:
				downs++
			case step == 1:
				byOne++
				fallthrough
			default:
				ups++
			}
			lastChange = i
		}
		// A counter may start again now and then, as a batch's does with each epoch.
		const stepsPerTurn = 6
		keepsOn := max(ups, downs) >= max(2, stepsPerTurn*min(ups, downs)) && lastChange >= len(lines)-latestLines
		switch {
		case keepsOn && isTicker && byOne == len(lines)-1:
			trend = report.TrendCounting
		case keepsOn:
			return report.TrendRising
		}
	}
	return trend
}
