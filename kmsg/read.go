package kmsg

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

var errNotText = errors.New("the log is compressed or binary: unpack it with zcat, or export it with journalctl -k")

// Read classifies a saved log, as dmesg, journalctl, syslog or /dev/kmsg wrote
// it. After an error it also returns the records up to there.
func Read(r io.Reader) (report.KernelLog, error) {
	var p parser
	buf := make([]byte, 64<<10)
	in := bufio.NewReader(r)
	head, err := in.Peek(in.Size())
	if isPacked(head) || isBinary(head) {
		return report.KernelLog{Records: []report.KernelRecord{}}, errNotText
	}
	if err != nil {
		p.write(head)
	}
	for err == nil {
		var n int
		n, err = in.Read(buf)
		p.write(buf[:n])
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	log := p.snapshot()
	log.Readable = err == nil
	return log, err
}

// isPacked knows a rotated log or a journal file, which would otherwise pass as free of errors.
func isPacked(head []byte) bool {
	for _, magic := range [...]string{"\x1f\x8b", "\xfd7zXZ", "\x28\xb5\x2f\xfd", "BZh9", "PK\x03\x04", "LPKSHHRH"} {
		if bytes.HasPrefix(head, []byte(magic)) {
			return true
		}
	}
	return false
}

// isBinary goes by the share of control characters, which is a tenth in random bytes.
// NULs do not count, as they pad a log that a crash cut short.
func isBinary(head []byte) bool {
	const fewest, share = 4, 32
	if bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff")) { // UTF-16
		return false
	}
	controls, others := 0, 0
	for _, c := range head {
		switch {
		case c == 0:
		case c < ' ' && !strings.ContainsRune("\a\b\t\n\v\f\r\x1b", rune(c)):
			controls++
		default:
			others++
		}
	}
	return controls >= fewest && controls*share > others
}
