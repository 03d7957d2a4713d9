package kmsg

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/system/ansi"
	"github.com/hangwatch/hangwatch/report"
)

// maxLine is the part of a line that is read. No record of the kernel's is longer.
const maxLine = 8192

// A parser turns a log's bytes into whole messages for its history.
type parser struct {
	history
	lost int
	// line is the start of a line whose end has not come yet.
	line []byte
	// held is the last record in /dev/kmsg's format, which the next lines may add to.
	held struct {
		text, device string
		fragment     bool
	}
}

func (p *parser) write(data []byte) {
	// NULs pad a log that a crash cut short, and every other byte of one that PowerShell saved.
	if bytes.IndexByte(data, 0) >= 0 {
		data = bytes.ReplaceAll(data, []byte{0}, nil)
	}
	for chunk := range bytes.Lines(data) {
		for len(chunk) > 0 {
			text, rest, ended := bytes.Cut(chunk, []byte{'\r'})
			if !ended {
				text, ended = bytes.CutSuffix(text, []byte{'\n'})
			}
			p.line = append(p.line, text[:min(len(text), maxLine-len(p.line))]...)
			if ended {
				p.endLine()
			}
			chunk = rest
		}
	}
}

func (p *parser) endLine() {
	if len(p.line) > 0 {
		p.parseLine(string(p.line))
		p.line = p.line[:0]
	}
}

// setBeforeStart says on which side of the run's start the next bytes lie.
func (p *parser) setBeforeStart(before bool) {
	if before != p.beforeStart {
		p.endLine()
		p.release()
		p.beforeStart = before
	}
}

func (p *parser) parseLine(line string) {
	line = strings.TrimPrefix(strings.ToValidUTF8(string(ansi.Strip([]byte(line))), ""), "\ufeff")
	p.parseClean(strings.ReplaceAll(line, "\u00a0", " ")) // as a log copied from a web page has
}

func (p *parser) parseClean(line string) {
	h, text, isRecord := cutHeader(line)
	switch {
	case isRecord && p.continues(h):
		p.held.text += unescape(text)
	case isRecord:
		p.release()
		p.held.text, p.held.fragment = unescape(text), h.flag == 'c'
	case p.held.text != "" && isProperty(line):
		if address, ok := strings.CutPrefix(line, " DEVICE=+pci:"); ok {
			p.held.device = findAddress(address)
		}
	default:
		p.release()
		p.add(line, "")
	}
}

// continues reports whether a record is a further fragment of the held one.
// Old kernels flag those '+'. New ones flag all fragments 'c', related or not.
func (p *parser) continues(h header) bool {
	if !p.held.fragment || len(p.held.text) >= maxLine {
		return false
	}
	if h.flag == '+' {
		return true
	}
	return h.flag == 'c' && len(p.held.text) < maxMessage && classify(p.held.text).Class == ""
}

func (p *parser) release() {
	if p.held.text != "" {
		p.add(p.held.text, p.held.device)
	}
	p.held.text, p.held.device, p.held.fragment = "", "", false
}

// snapshot returns the log as if the input ended here, and leaves p as it is.
func (p *parser) snapshot() report.KernelLog {
	end := *p
	end.recent, end.folded = slices.Clone(p.recent), slices.Clone(p.folded)
	end.endLine()
	end.release()
	records := end.records()
	return report.KernelLog{Records: records, Lost: end.lost, Omitted: end.omitted}
}

// A header is the "PRIORITY,SEQUENCE,TIME,FLAG[,...];" before a record of /dev/kmsg.
type header struct {
	facility, sequence uint64
	flag               byte
}

func cutHeader(line string) (h header, text string, ok bool) {
	if line == "" || line[0] < '0' || line[0] > '9' {
		return h, "", false
	}
	fields, text, ok := strings.Cut(line, ";")
	if !ok {
		return h, "", false
	}
	var numbers [3]uint64
	for i := range numbers {
		var field string
		var err error
		field, fields, _ = strings.Cut(fields, ",")
		if numbers[i], err = strconv.ParseUint(field, 10, 64); err != nil {
			return h, "", false
		}
	}
	h = header{facility: numbers[0] >> 3, sequence: numbers[1]}
	if fields != "" {
		h.flag = fields[0]
	}
	return h, text, true
}

// isProperty reports whether line is a " KEY=value" that belongs to the record before it.
func isProperty(line string) bool {
	key, _, ok := strings.Cut(line, "=")
	return ok && len(key) > 1 && key[0] == ' ' && !strings.Contains(key[1:], " ")
}

// unescape undoes the kernel's \xNN.
func unescape(text string) string {
	if !strings.Contains(text, `\x`) {
		return text
	}
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		c := text[i]
		if strings.HasPrefix(text[i:], `\x`) && i+4 <= len(text) {
			if value, err := strconv.ParseUint(text[i+2:i+4], 16, 8); err == nil {
				c, i = byte(value), i+3
			}
		}
		out.WriteByte(c)
	}
	return strings.ToValidUTF8(out.String(), "")
}
