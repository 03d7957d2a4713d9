// Package stall writes to readers that may be slow, and gives up on those that have stopped.
package stall

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"time"
)

// Patience is how long a reader may take nothing before output or a report is given up.
const Patience = 10 * time.Second

// ErrStalled is the error of a write that was given up.
var ErrStalled = errors.New("nothing took the data in time")

const (
	// piece is the most that a pipe takes at once, so each piece shows that the reader is alive.
	piece = 4 << 10
	// askEvery is how often a stalled write is reconsidered.
	askEvery = 20 * time.Millisecond
)

// Wrap returns a writer whose progress [Guard] sees.
type Wrap func(io.Writer) io.Writer

// Guard runs work and returns its error. work passes each writer that may block
// through watched. Guard returns [ErrStalled], and leaves work running, once
// giveUp holds for the time since the last piece was written.
func Guard(giveUp func(still time.Duration) bool, work func(watched Wrap) error) error {
	moved, done := make(chan struct{}, 1), make(chan error, 1)
	note := func() {
		select {
		case moved <- struct{}{}:
		default:
		}
	}
	go func() { done <- work(func(w io.Writer) io.Writer { return InPieces(w, note) }) }()
	ticks := time.NewTicker(askEvery)
	defer ticks.Stop()
	// Counting ticks leaves out the time in which this process was stopped or starved.
	for still := time.Duration(0); ; {
		select {
		case err := <-done:
			return err
		case <-ticks.C:
		}
		select {
		case <-moved:
			still = 0
		default:
			if still += askEvery; giveUp(still) {
				return ErrStalled
			}
		}
	}
}

// InPieces returns a writer that gives w a little at a time, and calls moved after each piece.
func InPieces(w io.Writer, moved func()) io.Writer { return pieces{w, moved} }

type pieces struct {
	w     io.Writer
	moved func()
}

func (p pieces) Write(data []byte) (written int, err error) {
	for n := 0; written < len(data) && err == nil; written += n {
		next := data[written:]
		if len(next) > piece {
			// Whole lines stay whole where several ranks share a log.
			next = next[:cmp.Or(bytes.LastIndexByte(next[:piece], '\n')+1, piece)]
		}
		n, err = p.w.Write(next)
		p.moved()
	}
	return written, err
}
