package capture

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

var (
	errNoBacktrace = errors.New("backtrace() is missing, blocked, or could not leave the signal handler")
	errCutShort    = errors.New("backtrace() did not finish, or the log is cut")
)

// FromDump symbolizes what hangwatch_alarm printed, with the files now at the paths that it names.
func FromDump(ctx context.Context, modules *module.Set, dump *shim.Dump) (report.Process, []report.Gap) {
	polled := &procpoll.Process{PID: dump.PID}
	for _, tid := range slices.Sorted(maps.Keys(dump.Threads)) {
		polled.Threads = append(polled.Threads, procpoll.Thread{TID: tid, Name: dump.Threads[tid].Name, State: '?'})
	}
	t := newTarget(&procpoll.Sample{}, polled, &Options{Mode: Final})
	t.modules, t.unreadable, t.process.Age = modules, errors.New("the process is gone"), 0
	t.useMaps(dumpedMaps(dump))
	if len(t.process.Maps) > 0 {
		t.process.Argv = []string{t.process.Maps[0].Path}
	}
	for i := range t.threads {
		th, dumped := &t.threads[i], dump.Threads[t.threads[i].TID]
		call, known := procfile.ParseSyscall([]byte(dumped.Syscall))
		if known && call.Running {
			th.State, th.Syscall = "R", "running"
		} else if known {
			th.State = "S"
		}
		switch {
		case dumped.Registers != nil:
			th.looks = []look{dumpedLook(dumped)}
		case call.PC != 0:
			th.looks = []look{{by: RouteProc, frames: []unwind.Frame{{PC: call.PC}}, err: errMute}}
		default:
			th.refusal = errMute
		}
	}
	gaps := describe(ctx, []*target{t}, Final)
	if slices.ContainsFunc(t.process.Threads, func(th report.Thread) bool { return th.StackError != "" }) {
		gaps = append(gaps, report.Gap{
			Source: "stacks", Reason: "the alarm's dump lacks some threads' stacks", Remedy: "run it under `hangwatch --`, which has other routes",
		})
	}
	if len(dump.Maps) == 0 {
		gaps = append(gaps, report.Gap{Source: "symbols", Reason: "the dump has no map lines", Remedy: "save the log to its end"})
	}
	return t.process, gaps
}

func dumpedMaps(dump *shim.Dump) []module.Mapping {
	mappings := module.ParseMaps(dump.Maps)
	ids := map[string]string{}
	for _, m := range mappings {
		if id, ok := dump.BuildIDs[m.Start]; ok {
			ids[m.Path] = id
		}
	}
	for i := range mappings {
		mappings[i].BuildID = ids[mappings[i].Path]
	}
	return mappings
}

// dumpedLook returns a thread's backtrace from the interrupted instruction on.
func dumpedLook(th *shim.Thread) look {
	pc := unwind.FromSignalContext(th.Registers).PC()
	l := look{by: RouteShim, frames: []unwind.Frame{{PC: pc}}}
	start := slices.Index(th.Backtrace, pc)
	if start < 0 {
		l.err = errNoBacktrace
		return l
	}
	for _, pc := range th.Backtrace[start+1:] {
		l.frames = append(l.frames, unwind.Frame{PC: pc, Return: true})
	}
	if !th.Done {
		l.err = errCutShort
	}
	return l
}
