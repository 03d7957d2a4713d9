package load

import (
	"context"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/source"
	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/report"
)

// exitAlarm is the status with which hangwatch_alarm ends a program.
const exitAlarm = 124

// fromDumps returns one report with a process for each dump.
func fromDumps(ctx context.Context, dumps []*shim.Dump) ([]*report.Report, error) {
	modules := module.NewSet()
	defer modules.Close()
	limit := report.Seconds(dumps[0].Limit)
	r := &report.Report{
		Schema: report.Schema, PID: dumps[0].PID, Outcome: report.OutcomeTimeout, ExitCode: exitAlarm,
		Elapsed: limit, Limit: &report.Limit{Flag: "hangwatch_alarm", Seconds: limit},
	}
	for _, dump := range dumps {
		process, gaps := capture.FromDump(ctx, modules, dump)
		r.Processes, r.Gaps = append(r.Processes, process), append(r.Gaps, gaps...)
	}
	r.Command = r.Processes[0].Argv
	diagnose.Report(r)
	source.Quote(r)
	return []*report.Report{r}, nil
}
