package kmsg

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// A device is /dev/kmsg, of which each read gives one record.
type device struct {
	log io.ReadCloser
	// mark is a second reader, left at the end of the log at the start. The
	// first record that it gives is the first of the run; then it is nil.
	mark io.ReadCloser
	// first is the sequence number of the run's first record, once mark is nil.
	first uint64
	// next is the sequence number expected from log, or 0 before its first record.
	next uint64
}

// batchSize is how many records are read between two looks at the mark.
const batchSize = 64

func (d *device) drain(p *parser, budget int) error {
	buf, batch := make([]byte, maxLine), make([]string, 0, batchSize)
	defer func() { d.parse(p, batch, buf) }()
	for budget > 0 {
		n, err := d.log.Read(buf)
		budget -= max(n, 64)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EINVAL):
			continue // records were overwritten, or one was too long: the next one's number tells
		case err != nil:
			return err
		}
		if batch = append(batch, string(buf[:n])); len(batch) == batchSize {
			d.parse(p, batch, buf)
			batch = batch[:0]
		}
	}
	return nil
}

// parse takes records that have been read. buf is for the look at the mark.
func (d *device) parse(p *parser, records []string, buf []byte) {
	if len(records) == 0 {
		return
	}
	overrun := d.findFirst(buf)
	for _, text := range records {
		h, _, ok := cutHeader(text)
		if !ok {
			continue
		}
		switch {
		case d.next != 0 && h.sequence > d.next:
			p.lost += int(h.sequence - d.next)
		case d.next == 0 && overrun:
			p.lost++ // at least; no number from before the overrun is known
		}
		d.next = h.sequence + 1
		if h.facility != 0 {
			continue
		}
		p.setBeforeStart(d.mark != nil || h.sequence < d.first)
		for line := range strings.Lines(text) {
			// The kernel escapes all but printable ASCII, so there is nothing to clean.
			p.parseClean(strings.TrimSuffix(line, "\n"))
		}
	}
}

// findFirst looks for the run's first record, and reports whether it was
// overwritten. While there is none, all that log has given is from before.
func (d *device) findFirst(buf []byte) (overrun bool) {
	if d.mark == nil {
		return false
	}
	n, err := d.mark.Read(buf)
	if errors.Is(err, io.EOF) {
		return false
	}
	h, _, _ := cutHeader(string(buf[:n]))
	d.first = h.sequence
	if overrun = errors.Is(err, unix.EPIPE); overrun {
		// The backlog was overwritten before it, so what is left is the run's.
		d.first = 0
	}
	_ = d.mark.Close()
	d.mark = nil
	return overrun
}

func (d *device) Close() error {
	if d.mark != nil {
		_ = d.mark.Close()
	}
	return d.log.Close()
}
