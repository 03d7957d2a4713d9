package kmsg

import (
	"io"

	"github.com/hangwatch/hangwatch/report"
)

// A Follower reads a kernel log as it grows.
type Follower struct{}

func Follow(string) (*Follower, error)         { return &Follower{}, nil }
func (f *Follower) Poll()                      {}
func (f *Follower) Log() report.KernelLog      { return report.KernelLog{} }
func (f *Follower) Close() error               { return nil }
func Read(io.Reader) (report.KernelLog, error) { return report.KernelLog{}, nil }
func Explain(string, error) report.Gap         { return report.Gap{} }
