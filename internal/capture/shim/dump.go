// Package shim is the watcher's side of the C shim in cshim/: it installs the
// preloaded object, asks it for threads' registers, and parses its dumps.
package shim

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/system/ansi"
)

// Bounds on a dump, which comes from the watched program or from a log.
const (
	maxLine    = 4096
	maxThreads = 65536
	maxFrames  = 1024
	maxMaps    = 16 << 20
	maxDumps   = 4096
)

const lineMark = "hangwatch-dump"

// A Dump is what the shim in one process said.
type Dump struct {
	PID int
	// Limit is the argument of hangwatch_alarm.
	Limit int
	// Threads is keyed by the ids that the process itself sees.
	Threads map[int]*Thread
	// Maps is in the format of /proc/PID/maps.
	Maps []byte
	// BuildIDs is keyed by the address at which a file's first page is mapped.
	BuildIDs map[uint64]string
}

// A Thread is one thread of a [Dump].
type Thread struct {
	Name string
	// Syscall is the text of its syscall file before it was signalled.
	Syscall string
	// Registers is in the order of the kernel's signal context.
	Registers []uint64
	// Backtrace starts inside the handler; Done says that it is complete.
	Backtrace []uint64
	Done      bool
	Fault     *Fault
}

// A Fault is the signal that is about to kill a process.
type Fault struct {
	Signal, Code int
	Address      uint64
}

type line struct {
	pid, tid   int
	kind, text string
}

// parseLine finds a line of a dump behind whatever a log has put before it.
func parseLine(raw []byte) (line, bool) {
	_, rest, found := bytes.Cut(raw, []byte(lineMark+" "))
	fields := strings.SplitN(strings.TrimRight(string(rest), " \r\n"), " ", 4)
	if !found || len(fields) < 3 {
		return line{}, false
	}
	ids := words(fields[0] + " " + fields[1])
	if len(ids) != 2 || ids[0]>>31 != 0 || ids[1]>>31 != 0 {
		return line{}, false
	}
	return line{pid: int(ids[0]), tid: int(ids[1]), kind: fields[2], text: strings.Join(fields[3:], "")}, true
}

// words returns the hex numbers with which text starts.
func words(text string) []uint64 {
	var numbers []uint64
	for word := range strings.FieldsSeq(text) {
		n, err := strconv.ParseUint(word, 16, 64)
		if err != nil {
			break
		}
		numbers = append(numbers, n)
	}
	return numbers
}

func newDump(pid int) *Dump {
	return &Dump{PID: pid, Threads: map[int]*Thread{}, BuildIDs: map[uint64]string{}}
}

func (d *Dump) add(l line) {
	switch numbers := words(l.text); l.kind {
	case "map":
		if len(d.Maps) < maxMaps {
			d.Maps = append(append(d.Maps, l.text...), '\n')
		}
	case "build-id":
		if _, id, ok := strings.Cut(l.text, " "); ok && len(numbers) > 0 && len(d.BuildIDs) < maxThreads {
			d.BuildIDs[numbers[0]] = id
		}
	case "alarm":
		if len(numbers) > 0 {
			d.Limit = int(uint32(numbers[0]))
		}
	default:
		if d.Threads[l.tid] == nil && l.tid != 0 && len(d.Threads) < maxThreads {
			d.Threads[l.tid] = &Thread{}
		}
		if t := d.Threads[l.tid]; t != nil {
			t.add(l, numbers)
		}
	}
}

func (t *Thread) add(l line, numbers []uint64) {
	switch l.kind {
	case "comm":
		t.Name = l.text
	case "syscall":
		t.Syscall = l.text
	case "registers":
		t.Registers = numbers
	case "frames":
		if len(t.Backtrace) < maxFrames {
			t.Backtrace = append(t.Backtrace, numbers...)
		}
	case "done":
		t.Done = true
	case "crash":
		if len(numbers) == 3 {
			t.Fault = &Fault{Signal: int(uint8(numbers[0])), Code: int(int32(numbers[1])), Address: numbers[2]}
		}
	}
}

// logLines ends a line at CR or LF, and cuts a very long one into pieces.
func logLines(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 {
		return i + 1, data[:i], nil
	}
	isLast := atEOF && len(data) > 0
	if isLast || len(data) >= bufio.MaxScanTokenSize {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// FindDumps returns the dumps that hangwatch_alarm left in a log.
func FindDumps(log io.Reader) ([]*Dump, error) {
	var dumps []*Dump
	current := map[int]*Dump{}
	lines := bufio.NewScanner(log)
	lines.Buffer(make([]byte, bufio.MaxScanTokenSize), 0)
	lines.Split(logLines)
	for lines.Scan() {
		if !bytes.Contains(lines.Bytes(), []byte(lineMark)) {
			continue
		}
		// Text that was copied from a web page has non-breaking spaces.
		l, ok := parseLine(bytes.ReplaceAll(ansi.Strip(lines.Bytes()), []byte("\u00a0"), []byte(" ")))
		if !ok {
			continue
		}
		if current[l.pid] == nil || l.kind == "alarm" {
			if len(dumps) == maxDumps {
				return nil, errors.New("more than " + strconv.Itoa(maxDumps) + " dumps")
			}
			current[l.pid] = newDump(l.pid)
			dumps = append(dumps, current[l.pid])
		}
		current[l.pid].add(l)
	}
	return slices.DeleteFunc(dumps, func(d *Dump) bool { return len(d.Threads) == 0 }), lines.Err()
}
