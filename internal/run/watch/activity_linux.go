package watch

import (
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
)

// A writeMonitor tells whether a tree can have written anything, so that what other
// programs add to a shared log neither hides its silence nor names its tests.
type writeMonitor struct {
	mu      sync.Mutex
	tree    procpoll.Tree
	sample  *procpoll.Sample
	counts  map[int]uint64 // by pid
	changes uint64
}

func (m *writeMonitor) watch(tree procpoll.Tree) {
	m.tree, m.sample = tree, &procpoll.Sample{Processes: []procpoll.Process{{PID: tree.Root}}}
}

// activity returns a number that changes whenever the tree may have written, and whenever that cannot be told.
func (m *writeMonitor) activity() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed := m.recount()
	if !changed { // only now is it worth looking for new processes
		m.sample = m.tree.List(m.sample)
		changed = m.recount()
	}
	if changed {
		m.changes++
	}
	return m.changes
}

func (m *writeMonitor) recount() (changed bool) {
	const most = 64
	processes := m.sample.Processes
	if len(processes) == 0 || len(processes) > most || slices.ContainsFunc(processes, lendsItsOutput) {
		return true
	}
	counts := make(map[int]uint64, len(processes))
	for _, p := range processes {
		count, ok := writesAndFaults(p.PID)
		if !ok {
			m.sample = m.tree.List(m.sample) // it may have ended
			m.counts = nil
			return true
		}
		counts[p.PID] = count
	}
	changed, m.counts = !maps.Equal(counts, m.counts), counts
	return changed
}

// lendsItsOutput knows the programs that may hand their stdout to a server outside the tree.
func lendsItsOutput(p procpoll.Process) bool { return p.Name == "ssh" || p.Name == "systemd-run" }

// writesAndFaults counts page faults too. They betray a child that has come and gone unseen, and writes to a mapping.
func writesAndFaults(pid int) (count uint64, ok bool) {
	if procfile.Foreign() {
		return 0, false
	}
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0, false
	}
	stat, err := p.Stat()
	if err != nil {
		return 0, false
	}
	io, err := p.IO()
	return io.WChar + uint64(stat.MinFlt+stat.CMinFlt), err == nil
}
