package kmsg

import (
	"strconv"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

// maxMessage is the part of a message that a record keeps.
const maxMessage = 1024

// An event is a message and what it means. Most have no class.
type event struct {
	report.KernelRecord
	origin origin
	effect effect
	// shape is equal for messages that differ only in addresses and counters.
	shape string
}

// An effect is what a message says about the ones before it.
type effect int

const (
	_            effect = iota
	namesProcess        // it names the process of the device's last fault or time-out
	addsDetail          // it belongs to the device's last page fault
	clearsRing          // one ring works again
	clearsDevice        // the whole device works again
	startsDevice        // the driver has started the device, in spite of what it lacked
	resetsQueue         // one process's queue was reset, which frees the others
	clearsAll           // the machine has booted
	opensOops           // the stack of a crash in the kernel follows
	opensLockup         // the stack of a stuck CPU follows
	closesTrace         // what follows is not of that stack
)

type rule struct {
	*signature
	match, and pattern
}

var rules = sync.OnceValue(func() map[origin][]rule {
	compiled := map[origin][]rule{}
	for from, table := range map[origin][]signature{fromAMD: amdSignatures, fromNVIDIA: nvidiaSignatures, fromCore: coreSignatures} {
		for i, s := range table {
			compiled[from] = append(compiled[from], rule{&table[i], compile(s.match), compile(s.and)})
		}
	}
	return compiled
})

func classify(line string) (e event) {
	if message, from := findMessage(line); from != fromElsewhere {
		e = classifyMessage(message, from)
	}
	return e
}

func classifyMessage(message string, from origin) (e event) {
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "")
	}
	message = strings.ReplaceAll(message, "\n", " ")
	words := wordsOf(message)
	s, ok := xidSignature(message, words, from)
	if !ok {
		s = findSignature(words, from)
	}
	if s.class == "" && s.effect == 0 {
		return e
	}
	e = event{origin: from, effect: s.effect, shape: shapeOf(words), KernelRecord: report.KernelRecord{
		Class: s.class, Message: message, Count: 1, Explanation: s.explanation, Blame: s.blame, Harmless: s.harmless,
	}}
	if from != fromCore {
		e.Device = findAddress(message)
	}
	e.Process, e.PID = findProcess(message)
	return e
}

func findSignature(words string, from origin) signature {
	set := setOf(words)
	for _, r := range rules()[from] {
		if !r.match.match(words, set) {
			continue
		}
		if r.and == nil || r.and.match(words, set) {
			return *r.signature
		}
	}
	return signature{}
}

// findProcess returns the name and the id of the process that a message is about.
func findProcess(message string) (name string, pid int) {
	if rest, ok := strings.CutPrefix(message, "INFO: task "); ok { // NAME:PID blocked ...
		for _, verb := range [...]string{" is blocked ", " blocked ", " can't "} {
			rest, _, _ = strings.Cut(rest, verb)
		}
		colon := strings.LastIndexByte(rest, ':')
		return rest[:max(colon, 0)], leadingNumber(rest[colon+1:])
	}
	if _, rest, ok := strings.Cut(message, "s! ["); ok && strings.Contains(message, "soft lockup") { // NAME:PID]
		colon := strings.LastIndexByte(rest, ':')
		return rest[:max(colon, 0)], leadingNumber(rest[colon+1:])
	}
	if _, rest, ok := strings.Cut(message, "Queues reset on process "); ok { // NAME tid PID thread NAME pid TID, as the driver swaps the two
		name, rest, _ = strings.Cut(rest, " tid ")
		return name, leadingNumber(rest)
	}
	if name, _, ok := strings.Cut(message, " "+invokedOOM); ok {
		return name, 0
	}
	if _, rest, ok := strings.Cut(message, ",task="); ok { // NAME,pid=PID
		name, rest, _ = strings.Cut(rest, ",pid=")
		return name, leadingNumber(rest)
	}
	if _, rest, ok := strings.Cut(message, " pid="); ok { // PID, name=NAME, ...
		if pid = leadingNumber(rest); pid != 0 {
			_, name, _ = strings.Cut(rest, " name=")
			name, _, _ = strings.Cut(name, ",")
		}
		if name = strings.Trim(name, "'"); name == "<unknown>" {
			name = ""
		}
		return name, pid
	}
	for _, word := range [...]string{" process ", " Process "} {
		_, rest, ok := strings.Cut(message, word)
		if !ok {
			continue
		}
		if id, named, ok := strings.Cut(rest, " ("); ok && strings.Trim(id, "0123456789") == "" { // PID (NAME)
			name, _, _ = strings.Cut(named+" ", ") ")
			name, _, _ = strings.Cut(name, "), ")
			return name, leadingNumber(id)
		}
		if name, rest, ok = strings.Cut(" "+rest, " pid "); ok { // NAME pid PID
			return strings.TrimSpace(name), leadingNumber(rest)
		}
	}
	return "", 0
}

// leadingNumber returns the decimal number that text starts with, or 0.
func leadingNumber(text string) int {
	n, err := strconv.ParseInt(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))], 10, 32)
	if err != nil {
		return 0
	}
	return int(n)
}
