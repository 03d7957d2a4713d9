package kernellog

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// Attribute sets the Job of the report's kernel records. seen holds the pids that polls found in the tree.
func Attribute(rep *report.Report, seen map[int]bool) {
	for i := range rep.KernelLog.Records {
		record := &rep.KernelLog.Records[i]
		record.Job = whose(*record, rep, seen)
	}
}

// whose says whether the process that a record names is of the tree, if that can be known.
func whose(record report.KernelRecord, rep *report.Report, seen map[int]bool) string {
	const initialNamespace = "pid:[4026531836]"
	attached := rep.Outcome == report.OutcomeSnapshot
	named := slices.ContainsFunc(rep.Processes, func(p report.Process) bool {
		byProgram := len(p.Argv) > 0 && strings.HasPrefix(path.Base(p.Argv[0]), record.Process)
		return byProgram || slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Name == record.Process })
	})
	ours := seen[record.PID] || record.PID == rep.PID || slices.ContainsFunc(rep.Processes, func(p report.Process) bool {
		return p.PID == record.PID || slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.TID == record.PID })
	})
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	pidIsCertain := namespace == initialNamespace || named
	switch {
	case record.PID == 0 || strings.HasPrefix(record.Process, "kworker"):
		return ""
	case record.BeforeStart && !attached:
		return "other"
	case ours && pidIsCertain:
		return "ours"
	case namespace != initialNamespace: // the log has the host's pids, so only the name can tell
		if record.Process != "" && !named && len(seen) > 0 {
			return "other"
		}
		return ""
	}
	// A child that came and went between two polls has a pid from after the root's.
	if _, exists := procfile.ReadStat(record.PID); exists || !procfile.IssuedSince(rep.PID, record.PID) {
		return "other"
	}
	return ""
}
