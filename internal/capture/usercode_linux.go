package capture

import (
	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/binary/usercode"
	"github.com/hangwatch/hangwatch/report"
)

// markStacks marks the user's frames in the described form of each of the targets' stacks.
func markStacks(_ []*target, _ []symbolize.Stack, described [][]report.Frame) {
	for _, frames := range described {
		usercode.Mark(frames)
	}
}

func (t *target) markUser(frames []report.Frame) { usercode.Mark(frames) }
