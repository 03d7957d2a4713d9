package hook

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/tool"
	"github.com/hangwatch/hangwatch/report"
)

const deadline = 15 * time.Second

// Run runs command in dir, while the report's processes still live, and adds its result to the report.
func Run(ctx context.Context, rep *report.Report, command, dir string, environ []string) {
	const lines, size = 200, 64 << 10
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	var pids []string
	for _, p := range rep.Processes {
		if p.Death == nil {
			pids = append(pids, strconv.Itoa(p.PID))
		}
	}
	result := tool.Run(ctx, tool.Command{
		Argv: []string{"/bin/sh", "-c", command}, Dir: dir, MaxOutput: size, KeepTail: true,
		Env: append(slices.Clip(environ), "HANGWATCH_PIDS="+strings.Join(pids, " ")),
	})
	rep.OnHang = &report.Hook{Command: command, ExitCode: result.ExitCode, TimedOut: result.TimedOut}
	if text := strings.TrimRight(string(result.Output), "\n"); text != "" {
		all := strings.Split(text, "\n")
		rep.OnHang.Output = all[max(0, len(all)-lines):]
	}
	if result.Err != nil {
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "on_hang", Reason: result.Err.Error(), Remedy: "--on-hang needs /bin/sh"})
	}
}
