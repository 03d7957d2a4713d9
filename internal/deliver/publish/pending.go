package publish

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

// A launcher kills the other ranks when one fails, and returns while their watchers are still
// reporting. So each rank marks its file as pending at the start, and a merge waits for those.
// The mark also keeps the file of an earlier job out of the merge.

// pendingMark starts the file of a rank that has not reported yet. That file is a valid, empty report.
var pendingMark = fmt.Sprintf(`{"schema": %d, "outcome": "running", `, report.Schema)

// MarkPending writes the placeholder of a rank, if its JSON goes to a regular file.
func (p *Publisher) MarkPending(pid, rank int) {
	if p.JSON == "" {
		return
	}
	path := p.targets(&report.Report{PID: pid, Rank: &rank})[0].path
	_, _ = stall.Within(time.Second, func() error {
		if inPlace(path) {
			return nil
		}
		return write(path, unwatched, func(w io.Writer) error {
			_, err := fmt.Fprintf(w, `%s"rank": %d, "pid": %d, "command": [], "processes": []}`+"\n", pendingMark, rank, pid)
			return err
		})
	})
}

// AwaitPending waits up to patience for the ranks that are still to write their files.
// It returns the paths that can be read, and a gap for each of the others.
func AwaitPending(paths []string, patience time.Duration) (ready []string, gaps []report.Gap) {
	deadline := time.Now().Add(patience)
	ready = slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		for isPending(path) {
			if time.Now().After(deadline) {
				gaps = append(gaps, report.Gap{
					Source: "ranks", Reason: path + " has no report yet: its rank still runs, or its hangwatch was killed",
					Remedy: "merge again when the job has ended",
				})
				return true
			}
			time.Sleep(50 * time.Millisecond)
		}
		return false
	})
	return ready, gaps
}

func isPending(path string) bool {
	if inPlace(path) { // reading would use it up
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, len(pendingMark))
	_, _ = io.ReadFull(file, head)
	return bytes.Equal(head, []byte(pendingMark))
}
