package cpython

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/report"
)

// maxReleasers bounds those that one wait lists.
const maxReleasers = 64

// A Host is what the kernel says about the process.
type Host struct {
	// Threads goes by the ids of the process's own pid namespace.
	Threads map[int]HostThread
	// Descriptor returns the wait of one who reads or writes a descriptor, or nil.
	Descriptor func(fd int, writing bool) *report.Wait
	// Peers returns the descriptors by which the process has the other end of one of its own sockets.
	Peers func(fd int) []int
	// Forked says that the process is a fork that has not called exec.
	Forked bool
	// OwnPIDs says that the process numbers other processes as the report does.
	OwnPIDs bool
	// Now is the time of the monotonic clock.
	Now time.Duration
}

// A HostThread is a thread as the kernel sees it.
type HostThread struct {
	// TID is its id in the report.
	TID int
	// Wait is what its system call waits for; nil while it runs.
	Wait *report.Wait
	// Futex is the address that it sleeps on, or 0.
	Futex uint64
	// Still says that it has not run for a while, so that its wait is no passing one.
	Still bool
	// Peers is as in [Host], for the socket that it is blocked on.
	Peers []int
}

// Waits is what the threads and tasks of an interpreter wait for.
type Waits struct {
	// Threads has the waits that Python says more about than the kernel, by the process's own thread ids.
	Threads map[int]*report.Wait
	Tasks   []Task
	// HeldSemaphores has the report's id of the thread that holds each lock that
	// processes share, and AwaitedSemaphores the waits for them, by their addresses.
	HeldSemaphores    map[uint64]int
	AwaitedSemaphores map[uint64][]*report.Wait
	// Err says why some are missing.
	Err error
}

// A strand is a thread or a suspended task.
type strand struct {
	HostThread
	task   int      // its number, if it is a task
	scopes []*scope // innermost first
	// awaited is the object whose futex a thread sleeps on, or 0.
	awaited uint64
}

// A survey finds the waits of one interpreter.
type survey struct {
	*reader
	in      *Interpreter
	host    Host
	result  *Waits
	strands []*strand
	byIdent map[uint64]*strand

	holders map[uint64][]hold
	wakers  map[release][]*strand // nil until it is needed
	pools   *pools                // likewise
	sockets map[int][]socketUser  // likewise; by descriptor
	tasks   taskSet
	labels  map[uint64]string
	labeled map[string]bool

	failureSearches int
}

// ReadWaits reads what each thread and asyncio task waits for, and who can end that wait.
func (in *Interpreter) ReadWaits(mem *memory.Cache, host Host) *Waits {
	s := &survey{
		reader: newReader(mem, in.layout), in: in, host: host,
		result:  &Waits{Threads: map[int]*report.Wait{}, HeldSemaphores: map[uint64]int{}, AwaitedSemaphores: map[uint64][]*report.Wait{}},
		byIdent: map[uint64]*strand{}, holders: map[uint64][]hold{}, labels: map[uint64]string{}, labeled: map[string]bool{},
	}
	tids := slices.Sorted(maps.Keys(in.Threads))
	for _, tid := range tids {
		s.addThread(in.Threads[tid], host.Threads[tid])
	}
	s.findTasks()
	for _, st := range s.strands {
		s.findHolds(st)
	}
	for i, tid := range tids {
		if wait := s.threadWait(s.strands[i]); wait != nil && s.steps > 0 {
			s.result.Threads[tid] = wait
		}
	}
	s.readTaskWaits()
	if s.steps < 0 {
		s.result.Err = cmp.Or(s.result.Err, errors.New("there are too many Python objects to read every wait"))
	}
	return s.result
}

func (s *survey) addThread(t *Thread, host HostThread) {
	st := &strand{HostThread: host}
	for _, c := range t.calls {
		st.scopes = append(st.scopes, s.scopeOf(c.frame))
	}
	if st.sleepsInPython() {
		st.awaited = s.futexOwner(st)
	}
	s.strands, s.byIdent[t.ident] = append(s.strands, st), st
}

// sleepsInPython reports whether a thread may be asleep in one of Python's own locks.
func (st *strand) sleepsInPython() bool {
	return st.Futex != 0 && len(st.scopes) > 0 && st.Wait != nil && st.Wait.Kind != report.WaitGIL
}

// threadWait returns nil where there is nothing to add to the kernel's account.
func (s *survey) threadWait(st *strand) *report.Wait {
	if len(st.scopes) == 0 || st.TID == 0 {
		return nil
	}
	if wait := s.loopWait(st); wait != nil {
		return wait
	}
	if st.Wait == nil || st.Wait.Kind == report.WaitGIL {
		return nil
	}
	var wait *report.Wait
	if st.sleepsInPython() {
		wait = s.futexWait(st)
	} else {
		wait = s.otherWait(st)
	}
	// A manager's locks are taken and released for its clients, so none of its own threads need hold one.
	if wait != nil && st.scopes[0].place == "multiprocessing.managers.serve_client" {
		wait.Lost = ""
	}
	if s.isIdle(st) {
		native := *st.Wait
		wait = cmp.Or(wait, &native)
		wait.ForWork, wait.Confirmed, wait.Lost = true, false, ""
	}
	return wait
}

func (st *strand) as(evidence report.Evidence) report.Releaser {
	if st.task != 0 {
		return report.Releaser{Task: st.task, Evidence: evidence}
	}
	return report.Releaser{TID: st.TID, Evidence: evidence}
}

// link adds a releaser to a wait, once.
func link(wait *report.Wait, st *strand, evidence report.Evidence) {
	if st == nil || len(wait.Releasers) == maxReleasers {
		return
	}
	r := st.as(evidence)
	known := func(other report.Releaser) bool { return other.Task == r.Task && other.TID == r.TID }
	if r.Task+r.TID != 0 && !slices.ContainsFunc(wait.Releasers, known) {
		wait.Releasers = append(wait.Releasers, r)
	}
}

// addProcess links a wait to a Popen or a multiprocessing.Process.
func (s *survey) addProcess(wait *report.Wait, process uint64) {
	pid := int(s.natural(cmp.Or(s.attribute(process, "_popen", "pid"), s.attribute(process, "pid"))))
	if s.host.OwnPIDs && pid > 0 && pid <= maxTID && !slices.Contains(wait.Processes, pid) {
		wait.Processes = append(wait.Processes, pid)
	}
}

// innermost returns the strand's innermost call at one of the places, or nil.
func (st *strand) innermost(places ...string) *scope {
	for _, sc := range st.scopes {
		if slices.Contains(places, sc.place) {
			return sc
		}
	}
	return nil
}

// plumbing returns the strand's innermost calls, as far as they only implement a wait.
func (st *strand) plumbing() []*scope {
	for i, sc := range st.scopes {
		if !plumbingModules[sc.module] {
			return st.scopes[:i]
		}
	}
	return st.scopes
}

var plumbingModules = map[string]bool{
	"threading": true, "queue": true, "selectors": true, "subprocess": true, "contextlib": true,
	"importlib._bootstrap": true, "_frozen_importlib": true,
	"concurrent.futures._base": true, "concurrent.futures.thread": true, "concurrent.futures.process": true,
	"multiprocessing.connection": true, "multiprocessing.pool": true, "multiprocessing.queues": true, "multiprocessing.process": true,
	"multiprocessing.synchronize": true, "multiprocessing.popen_fork": true, "multiprocessing.popen_forkserver": true,
	"asyncio.locks": true, "asyncio.queues": true, "asyncio.tasks": true, "asyncio.taskgroups": true, "asyncio.futures": true,
	"asyncio.streams": true, "asyncio.subprocess": true, "asyncio.base_subprocess": true, "asyncio.threads": true,
	"asyncio.base_events": true, "asyncio.selector_events": true,
}
