package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/procpoll"
)

// heartbeat says in one line what the threads are doing.
func heartbeat(sample *procpoll.Sample, silence time.Duration) string {
	const most = 4
	type doing struct{ name, state string }
	var awake, asleep []doing
	counts := map[doing]int{}
	for _, p := range sample.Processes {
		for _, t := range p.Threads {
			d := doing{p.Name, "running"}
			if where := strings.TrimSpace(t.Syscall.Name + " " + t.Wchan); t.State != 'R' {
				d.state = fmt.Sprintf("%c in %s", t.State, strings.Fields(where + " ?")[0])
			}
			if t.State == 'D' && t.Wchan != "" {
				d.state = "D in " + t.Wchan
			}
			switch counts[d]++; {
			case counts[d] > 1:
			case t.State == 'S':
				asleep = append(asleep, d)
			default:
				awake = append(awake, d)
			}
		}
	}
	order := slices.Concat(awake, asleep)
	var parts []string
	for _, d := range order[:min(len(order), most)] {
		parts = append(parts, fmt.Sprintf("%d of %q %s", counts[d], d.name, d.state))
	}
	if len(order) > most {
		parts = append(parts, "...")
	}
	return fmt.Sprintf("[hangwatch] no output for %v; threads: %s\n", silence.Round(time.Second), strings.Join(parts, ", "))
}
