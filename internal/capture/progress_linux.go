package capture

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

// An Advance is what has kept changing from one of the [Marks] to the next.
type Advance struct {
	// Signs has the surest first.
	Signs   []report.Sign
	Writers []int
}

// A course is one process at three marks. What counts has changed from each to the next.
type course struct {
	first, middle, last *processMark
	// marks has the three and any between the last two.
	marks []Marks
	lines Lines
}

// Lines says how to judge the text that processes print.
type Lines struct {
	// Watched says that the output itself is read, so that what has reached it is no sign here.
	Watched bool
	// Trend says how the last lines of a text go on. isNew is false if they only repeat earlier ones.
	Trend func(text string) (trend report.Trend, isNew bool)
	// Chosen, if set, reports whether a text has a line that the user counts as progress. Then nothing else counts.
	Chosen func(text string) bool
}

// Compare takes two marks or more, oldest first. Most signs need three.
func Compare(marks []Marks, lines Lines) (advance Advance) {
	const maxSigns = 16
	first, middle, last := marks[0], marks[1], marks[len(marks)-1]
	late := marks[min(2, len(marks)-2)]
	searches := 4
	for _, pid := range slices.Sorted(maps.Keys(last.processes)) {
		c := course{first.processes[pid], middle.processes[pid], last.processes[pid], marks, lines}
		if c.first == nil || c.middle == nil || c.first.Started != c.last.Started {
			continue
		}
		advance.Writers = append(advance.Writers, c.writers()...)
		var signs []report.Sign
		if len(marks) > 2 && !c.hasJustStopped(late.processes[pid]) {
			signs = slices.Concat(c.printing(), c.openFiles())
			if len(signs) == 0 && lines.Chosen == nil && searches > 0 && c.mayWriteFiles() {
				signs, searches = c.closedFiles(), searches-1
			}
		}
		if lines.Chosen == nil {
			signs = slices.Concat(signs, c.turnover(), c.poolWork(), c.counters(late.processes[pid]))
		}
		for _, sign := range signs {
			sign.PID = pid
			advance.Signs = append(advance.Signs, sign)
		}
	}
	order := []report.Trend{report.TrendRising, "", report.TrendCounting, report.TrendWandering}
	slices.SortStableFunc(advance.Signs, func(a, b report.Sign) int {
		return cmp.Compare(slices.Index(order, a.Trend), slices.Index(order, b.Trend))
	})
	advance.Signs = advance.Signs[:min(len(advance.Signs), maxSigns)]
	return advance
}

// rises reports whether a figure went up from each mark to the next.
func rises[T cmp.Ordered](c course, figure func(*processMark) T) bool {
	return figure(c.first) < figure(c.middle) && figure(c.middle) < figure(c.last)
}

func (c course) window() time.Duration { return c.marks[len(c.marks)-1].time.Sub(c.marks[0].time) }

func (c course) writers() (tids []int) {
	for _, t := range c.last.Threads {
		if before, known := c.middle.written[t.TID]; known && c.last.written[t.TID] > before {
			tids = append(tids, t.TID)
		}
	}
	return tids
}

// hasJustStopped reports whether the process wrote briskly at first, and not at all since a late mark.
func (c course) hasJustStopped(late *processMark) bool {
	const brisk = 16
	reaps := c.last.childFaults > c.first.childFaults // its children's calls are counted in bursts
	return late != nil && !reaps && c.middle.io.SyscW >= c.first.io.SyscW+brisk && c.last.io.SyscW == late.io.SyscW
}

const printing = "printing new lines"

// printing finds output that has not been seen as such.
func (c course) printing() []report.Sign {
	first, middle, last := c.first.unflushed, c.middle.unflushed, c.last.unflushed
	if first != middle && middle != last && strings.Contains(last, "\n") {
		if trend, isNew := c.trendOf(last, Added(middle, last)); isNew {
			return []report.Sign{{Text: printing + " into stdio's buffer", Trend: trend}}
		}
	}
	unseenTerminal := c.last.onTerminal && !c.lines.Watched
	if unseenTerminal && c.lines.Chosen == nil && rises(c, func(m *processMark) uint64 { return m.io.WChar }) {
		return []report.Sign{{Text: "writing to the terminal (whether it repeats itself was not seen)"}}
	}
	return nil
}

func (c course) trendOf(text, added string) (trend report.Trend, isNew bool) {
	if c.lines.Chosen != nil {
		return report.TrendRising, c.lines.Chosen(added)
	}
	return c.lines.Trend(text)
}

// Added returns the lines of a buffer that have come or grown since it held before.
func Added(before, now string) string {
	if !strings.HasPrefix(now, before) {
		return now
	}
	if now == before {
		return ""
	}
	return now[strings.LastIndexAny(before, "\r\n")+1:]
}

func (c course) openFiles() (signs []report.Sign) {
	for _, path := range slices.Sorted(maps.Keys(c.last.files)) {
		file := c.last.files[path]
		_, wasOpen := c.first.files[path]
		isRead := file.watched && c.lines.Watched
		if !wasOpen || isRead || c.isGoTestLog(path) || !rises(c, func(m *processMark) int64 { return m.files[path].position }) {
			continue
		}
		if isOutput := file.writable && file.watched; c.lines.Chosen != nil && !isOutput {
			continue
		}
		if !file.writable {
			signs = append(signs, report.Sign{Text: "reading on through " + path, Trend: report.TrendRising})
			continue
		}
		if trend, isNew := c.trendOfFile(file.link, file.position); isNew && file.watched {
			signs = append(signs, report.Sign{Text: printing, Trend: trend})
		} else if isNew {
			signs = append(signs, report.Sign{Text: "writing " + path, Trend: trend})
		}
	}
	return signs
}

// isGoTestLog reports whether go test notes in that file each file that the
// process opens, as a loop that polls does, and as its own inspection does.
func (c course) isGoTestLog(path string) bool {
	return slices.ContainsFunc(c.last.argv, func(word string) bool {
		log, isFlag := strings.CutPrefix(word, "-test.testlogfile=")
		return isFlag && filepath.Base(log) == filepath.Base(path)
	})
}

// trendOfFile judges the lines before a position. A file that is no text is taken to hold results.
func (c course) trendOfFile(path string, position int64) (trend report.Trend, isNew bool) {
	if text, isText := tailOf(path, position); isText {
		return c.lines.Trend(text)
	}
	return report.TrendRising, true
}

func tailOf(path string, position int64) (text string, isText bool) {
	const tailSize = 16 << 10
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", false
	}
	defer file.Close()
	tail := make([]byte, min(max(position, 0), tailSize))
	n, _ := file.ReadAt(tail, position-int64(len(tail)))
	text = string(tail[:n])
	if position > tailSize {
		_, text, _ = strings.Cut(text, "\n")
	}
	return text, strings.Contains(text, "\n") && !strings.Contains(text, "\x00") && utf8.ValidString(text)
}

// turnover finds children that come and go for another reason than to poll.
func (c course) turnover() []report.Sign {
	const text = "starting and finishing commands"
	if !rises(c, func(m *processMark) uint { return m.childFaults }) {
		return nil
	}
	if slices.Contains([]string{"make", "gmake", "ninja", "xargs", "find", "parallel", "ctest", "cmake", "cargo", "go"}, c.last.Name) {
		return []report.Sign{{Text: text, Trend: report.TrendRising}} // these never run a command to wait for something
	}
	// A loop that polls is mostly found asleep, and always with the same few commands.
	seen, fresh, worked := map[string]bool{}, 0, 0
	for i, marks := range c.marks {
		commands := marks.commandsOf(c.last.PID, c.marks[0].processes, i == 0)
		if slices.ContainsFunc(commands, func(command string) bool { return !seen[command] }) {
			fresh++
		}
		for _, command := range commands {
			seen[command] = true
		}
		worked += min(len(commands), 1)
	}
	const shortestJob = 20 * time.Millisecond
	cpu := c.last.childCPU - c.first.childCPU
	computes := cpu > c.window()/4 && time.Duration(c.last.childFaults-c.first.childFaults) < cpu/shortestJob*faultsOfAStart
	switch {
	case fresh >= 3:
		return []report.Sign{{Text: text}}
	case worked >= 3 && computes:
		return []report.Sign{{Text: text, Trend: report.TrendWandering}}
	}
	return nil
}

// faultsOfAStart is about how many page faults it takes to start a small program.
const faultsOfAStart = 150

// commandsOf returns the command lines of a process's children, but for sleep and, unless all are wanted, those of old.
func (m Marks) commandsOf(parent int, old map[int]*processMark, all bool) (commands []string) {
	for pid, child := range m.processes {
		if isOld := old[pid] != nil && !all; child.PPID == parent && child.Name != "sleep" && !isOld {
			commands = append(commands, strings.Join(child.argv, " "))
		}
	}
	return commands
}

func (c course) poolWork() []report.Sign {
	for tid, last := range c.last.pools {
		first, middle := c.first.pools[tid], c.middle.pools[tid]
		sameBatch := first.Batch == middle.Batch && middle.Batch == last.Batch
		shrinks := first.Left > middle.Left && middle.Left > last.Left
		movesOn := first.Item != middle.Item && middle.Item != last.Item && min(first.Item, middle.Item, last.Item) != 0
		advances := shrinks || movesOn
		if sameBatch && advances {
			return []report.Sign{{Text: "finishing a pool's tasks", Trend: report.TrendRising}}
		}
	}
	return nil
}

// counters finds a count of finished work that has risen since a late mark. Most programs do such
// work before they hang, so an earlier rise tells nothing.
func (c course) counters(late *processMark) []report.Sign {
	if late == nil {
		return nil
	}
	rose := func(before, now int) bool { return 0 < before && before < now }
	switch now := c.last; {
	case rose(late.collectives, now.collectives):
		return []report.Sign{{Text: "finishing collectives", Trend: report.TrendRising}}
	case rose(late.imports.Modules, now.imports.Modules) && now.imports.Underway:
		return []report.Sign{{Text: "importing Python modules", Trend: report.TrendRising}}
	}
	return nil
}
