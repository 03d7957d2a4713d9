package watch

import (
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/deliver/publish"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

// hurryTime is what is left of a grace after a cancel.
const hurryTime = 500 * time.Millisecond

// publish hands the report to whoever wants it.
func (r *run) publish(rep *report.Report, stage publish.Stage) {
	if !r.isRead(rep) {
		return
	}
	survive(rep, "redaction", func() { hideSecrets(rep, r.environ, r.scanner.Masks()) })
	if r.host != nil && r.host.Publish != nil {
		r.host.Publish(rep, stage, publish.Log{Say: r.say, GiveUp: r.givesUpOnStream})
	}
	if stage == publish.Final && r.cfg.OnReport != nil {
		r.cfg.OnReport(rep)
	}
}

// isRead is false for the report of a success that nobody has asked for.
func (r *run) isRead(rep *report.Report) bool {
	kept := r.host != nil && r.host.KeepsReports
	return rep.ExitCode != 0 || r.cfg.OnReport != nil || kept
}

// say prints on stderr. It waits for a prompt reader; for any other, the text waits.
func (r *run) say(text string) {
	const longest = 2 * time.Second
	began := time.Now()
	r.relay.Say(text)
	r.relay.Flush(func(time.Duration) bool { return r.relay.Stalled() > shortWindow || time.Since(began) > longest })
}

// givesUpOnReader reports whether a reader that has taken nothing for so long is to be left behind.
func (r *run) givesUpOnReader(stalled time.Duration) bool {
	if r.hurried() {
		return stalled > max(hurryTime-time.Since(r.hurriedAt), shortWindow)
	}
	return min(stalled, time.Since(r.patientFrom)) > stall.Patience
}

// givesUpOnStream is givesUpOnReader for a report that goes to a pipe, which may be the one that has been stuck all along.
func (r *run) givesUpOnStream(stalled time.Duration) bool {
	const renderTime = 2 * time.Second
	return stalled > renderTime && r.givesUpOnReader(max(stalled, r.relay.Stalled()))
}

// buried reports whether a tree that printed so many lines as it ended has pushed the report out of sight.
// On a terminal that is not watched they cannot be counted, and a launcher is taken to have printed many.
func (r *run) buried(rep *report.Report, lines int) bool {
	const few = 3
	hasRanks := slices.ContainsFunc(rep.Processes, func(p report.Process) bool { return p.Rank != nil })
	launcherUnseen := !r.relay.Watched() && hasRanks
	return lines > few || launcherUnseen
}

// silentSince returns when the silence that --idle limits began. A command that a paused reader holds up is not silent.
func (r *run) silentSince() time.Time {
	return latest(r.lastOutput(), r.relay.HeldUntil().Add(-r.cfg.Idle))
}
