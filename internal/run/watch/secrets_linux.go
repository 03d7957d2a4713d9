package watch

import (
	"os"

	"github.com/hangwatch/hangwatch/internal/deliver/redact"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

// hideSecrets redacts rep, before anything is drawn from it. environ is the
// command's, and masks are the values that it gave to ::add-mask::.
func hideSecrets(rep *report.Report, environ, masks []string) {
	var secrets redact.Redactor
	secrets.AddEnviron(environ)
	secrets.AddEnviron(os.Environ())
	secrets.AddEnviron(liveEnviron(rep.Processes))
	for _, mask := range masks {
		secrets.AddValue(mask)
	}
	secrets.Report(rep)
}

// liveEnviron returns the variables of the processes, as a script may give a secret to one child alone.
func liveEnviron(processes []report.Process) []string {
	var pids []int
	for _, p := range processes {
		if p.Death == nil {
			pids = append(pids, p.PID)
		}
	}
	if len(pids) == 0 {
		return nil
	}
	// The read waits for a lock on the process's memory, which a stuck driver may hold.
	variables, _ := stall.Within(3*shortWindow, func() (variables []string) {
		seen := map[string]bool{}
		for _, pid := range pids {
			for _, variable := range procfile.Environ(pid) {
				if !seen[variable] {
					seen[variable], variables = true, append(variables, variable)
				}
			}
		}
		return variables
	})
	return variables
}
