package embedded

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"

	"github.com/hangwatch/hangwatch/report"
)

// Find returns the reports embedded in a log, in the order in which their blocks
// start. damaged has an error for each block that was lost; err is for the log itself.
func Find(log io.Reader) (reports []*report.Report, damaged []error, err error) {
	return findWithin(log, MaxSize)
}

func findWithin(log io.Reader, limit int) (reports []*report.Report, damaged []error, err error) {
	f := finder{limit: limit, byID: map[string]*block{}, inflater: flate.NewReader(nil)}
	err = eachLine(log, f.add)

	ranksSeen := map[string]bool{}
	for _, b := range f.blocks {
		if b.count > 0 {
			ranksSeen[b.rank] = true
		}
	}
	for _, b := range f.blocks {
		switch {
		case b.report != nil:
			reports = append(reports, b.report)
		case b.count == 0 && b.broken == 1 && ranksSeen[b.rank]:
			// This is one line whose id was garbled. Its own block reports the loss.
		default:
			damaged = append(damaged, b.loss())
		}
	}
	return reports, damaged, err
}

type finder struct {
	limit    int
	blocks   []*block
	byID     map[string]*block
	inflater io.ReadCloser
	inflated bytes.Buffer
}

type block struct {
	rank string
	// count is the number of lines that it should have; 0 until an intact one says so.
	count  int
	parts  map[int][]byte
	broken int

	report *report.Report
	err    error
}

func (f *finder) add(l line) {
	b := f.byID[l.id]
	if b == nil {
		b = &block{rank: l.rank, parts: map[int][]byte{}}
		f.byID[l.id], f.blocks = b, append(f.blocks, b)
	}
	countDiffers := b.count != 0 && b.count != l.count
	switch {
	case b.report != nil || b.err != nil:
	case !l.intact || countDiffers:
		b.broken++
	case l.version != version:
		b.count, b.err = l.count, fmt.Errorf("its block has format %s: use a newer hangwatch", l.version)
	case l.count > f.limit/partSize:
		b.count, b.err = l.count, tooLarge(f.limit)
	default:
		b.rank, b.count, b.parts[l.index] = l.rank, l.count, l.data
		if len(b.parts) == b.count {
			b.report, b.err = f.decode(l.id, b)
			b.parts = nil
		}
	}
}

func (f *finder) decode(id string, b *block) (*report.Report, error) {
	var packed bytes.Buffer
	for index := 1; index <= b.count; index++ {
		packed.Write(b.parts[index])
	}
	if err := f.inflater.(flate.Resetter).Reset(&packed, nil); err != nil {
		return nil, err
	}
	f.inflated.Reset()
	size, err := f.inflated.ReadFrom(io.LimitReader(f.inflater, int64(f.limit)+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its block is damaged: %w", err)
	case size > int64(f.limit):
		return nil, tooLarge(f.limit)
	case blockID(f.inflated.Bytes()) != id:
		return nil, errors.New("its block is damaged: the contents do not match the id")
	}
	return report.ReadJSON(&f.inflated)
}

func (b *block) loss() error {
	cause := b.err
	switch {
	case cause != nil:
	case b.count == 0:
		cause = errors.New("every line of its block is damaged or cut short")
	default:
		cause = fmt.Errorf("its block is damaged or cut off: only %d of %d lines are intact", len(b.parts), b.count)
	}
	if b.rank == noRank {
		return fmt.Errorf("an embedded report is lost: %w", cause)
	}
	return fmt.Errorf("the report of rank %s is lost: %w", b.rank, cause)
}
