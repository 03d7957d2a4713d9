package output

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const (
	maxFaults  = 16
	maxMessage = 600
	maxName    = 1024
)

// faults collects the GPU errors that the output reports.
type faults struct {
	seen  []fault
	agent agent
	// wanted is how many more lines of wantedFrom must be read though they hold no keyword.
	wanted     int
	wantedFrom *Stream

	announced announcement
	// sanitized is a compute-sanitizer error whose kernel is yet to be named.
	sanitized *fault
}

type fault struct {
	report.Fault
	signature *signature
}

func (f *faults) clone() *faults {
	c := *f
	c.seen, c.agent = slices.Clone(f.seen), f.agent.clone()
	if f.sanitized != nil {
		c.sanitized = new(*f.sanitized)
	}
	return &c
}

func (f *faults) want(from *Stream, lines int) {
	if lines > 0 {
		f.wanted, f.wantedFrom = max(f.wanted, lines), from
	}
}

func (f *faults) wants(from *Stream) bool { return f.wanted > 0 && f.wantedFrom == from }

// read takes a line that holds a keyword or was wanted. The rest of an unfinished one may still come.
func (f *faults) read(from *Stream, line string, at report.Seconds, unfinished bool) {
	if f.wants(from) {
		f.wanted--
	}
	f.announced.age(from, at)
	if lines, ok := f.agent.read(line, at, unfinished); ok {
		f.want(from, lines)
		return
	}
	if f.readSanitizerFrame(from, line) {
		return
	}
	if f.announced.read(from, line, at) {
		f.want(from, announcementLines)
		return
	}

	message := withoutTestNames(line)
	sig, position := classify(message)
	if sig == nil {
		return
	}
	found := fault{report.Fault{Class: sig.class, Message: around(message, position), Detail: sig.phrase, Count: 1, At: at}, sig}
	if sig.class == gpuAssert {
		readAssertion(message, &found.Fault)
	}
	f.endSanitizerError()
	if strings.Contains(line, sanitizerPrefix) && !strings.Contains(line, "Program hit") {
		f.sanitized = &found
		f.want(from, sanitizerLines)
		return
	}
	if sig.class == memoryFault || sig.class == gpuHang || sig.class == gpuException {
		found.Kernel = shorten(f.announced.kernelOf(line), maxName)
	}
	f.add(found)
}

// around keeps the part of a long line that matched.
func around(line string, position int) string {
	if start := min(position, len(line)) - maxMessage/2; start > 0 && len(line) > maxMessage {
		line = "…" + strings.ToValidUTF8(line[start:], "")
	}
	return shorten(strings.TrimSpace(line), maxMessage)
}

func (f *faults) endSanitizerError() {
	if f.sanitized != nil {
		f.add(*f.sanitized)
		f.sanitized = nil
	}
}

// add folds a fault into an earlier one with its wording and kernel or, past the limit, its class.
func (f *faults) add(found fault) {
	i := slices.IndexFunc(f.seen, func(old fault) bool {
		return old.signature == found.signature && old.Kernel == found.Kernel && old.Detail == found.Detail
	})
	if i < 0 && len(f.seen) >= maxFaults {
		i = slices.IndexFunc(f.seen, func(old fault) bool { return old.Class == found.Class && old.signature.vague == found.signature.vague })
	}
	if i < 0 {
		f.seen = append(f.seen, found)
		return
	}
	f.seen[i].Count++
	f.seen[i].At = found.At
}

// list ends the collection and returns the faults in the order in which they first came.
func (f *faults) list() []report.Fault {
	f.endSanitizerError()
	var list []report.Fault
	for _, one := range f.seen {
		if !slices.ContainsFunc(f.seen, one.yieldsTo) {
			list = append(list, one.Fault)
		}
	}
	return list
}

// yieldsTo reports whether f is vague and other says more. A collective's error is often the result of a GPU's, however vague.
func (f fault) yieldsTo(other fault) bool {
	ofCollective := func(f fault) bool { return f.Class == collectiveTimeout || f.Class == collectiveNetwork }
	if ofCollective(f) != ofCollective(other) {
		return f.signature.vague && ofCollective(f)
	}
	return f.signature.vague && !other.signature.vague
}

// runsOn reports whether the name or number that ends before line[end] goes on.
// A digit after a name is more likely the next output after a message that had no newline.
func runsOn(line string, end int) bool {
	if !isWord(line, end-1) || !isWord(line, end) {
		return false
	}
	return !isDigit(line[end]) || isDigit(line[end-1])
}

// classify returns the first signature that the line matches, and where.
func classify(line string) (*signature, int) {
	var present [len(signatures)]bool
	keywordFilter().search([]byte(line), func(keyword, _ int) bool {
		if keyword < len(present) {
			present[keyword] = true
		}
		return true
	})
	for i := range signatures {
		if !present[i] {
			continue
		}
		line = strings.ToLower(line)
		sig := &signatures[i]
		at := indexWordStart(line, sig.phrase)
		if at < 0 || runsOn(line, at+len(sig.phrase)) {
			continue
		}
		if sig.with != nil && !hasWordStart(line, sig.with) && !hasWordStart(line, sig.orWith) {
			continue
		}
		if hasWordStart(line, sig.without) {
			continue
		}
		denied := slices.ContainsFunc(denials[:], func(word string) bool {
			return strings.HasSuffix(line[:at], word) && !isWord(line, at-len(word)-1)
		})
		if denied || containsAny(line, quotations[:]) {
			break
		}
		return sig, at
	}
	return nil, 0
}
