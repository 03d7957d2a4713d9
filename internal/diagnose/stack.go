package diagnose

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// stackFacts is what a stack says by itself. Threads with equal stacks share it.
type stackFacts struct {
	library *libraryWait
	// backsOff says that the library's wait is libc++'s, which sleeps ever longer between looks.
	backsOff bool
	openMP   report.Wait
	// inRegion says that it runs the body of an OpenMP region.
	inRegion bool
	// ownCode says that it runs the user's code. What a forked worker has inherited on its stack does not count.
	ownCode bool
	// start names the user's function that the thread began in; it is empty without one.
	start string
	// calledBack says that a framework called the user's code, which has not returned.
	calledBack bool
	// handlesRequest says that this framework is a server, which has a client waiting.
	handlesRequest bool
	// awaitsProcess says that it is in a call that waits for a subprocess, and awaitsWorkers in one that waits for worker processes.
	awaitsProcess, awaitsWorkers bool
}

func readStack(t *thread) *stackFacts {
	library := t.library()
	facts := &stackFacts{library: findLibraryWait(library), openMP: openMPWait(t.Frames)}
	facts.backsOff = facts.library != nil && calls(library, "__libcpp_atomic_wait", "poll_with_backoff")
	if first := slices.IndexFunc(t.Frames, func(f report.Frame) bool { return !isSystem(f) && !isOpenMP(f) }); first >= 0 {
		facts.inRegion = slices.ContainsFunc(t.Frames[first:], isOpenMP)
	}
	frames := t.Frames
	if fork := slices.IndexFunc(frames, startsWorkerProcess); fork >= 0 {
		frames = frames[:fork]
		library = library[:min(len(library), fork)]
	}
	for _, f := range library {
		facts.awaitsProcess = facts.awaitsProcess || path.Base(f.File) == "subprocess.py" || strings.HasPrefix(f.Function, "os/exec.")
		facts.awaitsWorkers = facts.awaitsWorkers || containsAny(f.File, "/multiprocessing/", "/concurrent/futures/")
	}
	for i, f := range slices.Backward(frames) {
		if !f.User {
			continue
		}
		outer := frames[i+1:]
		facts.ownCode, facts.start = true, f.File+" "+f.Function
		if len(outer) > 0 {
			facts.start += " " + outer[0].Function // which tells one lambda from another
		}
		facts.calledBack = slices.ContainsFunc(outer, func(o report.Frame) bool { return o.Language == f.Language && !startsThreads(o) })
		break
	}
	if i := t.userIndex(); i >= 0 {
		facts.handlesRequest = slices.ContainsFunc(t.Frames[i:], callsHandler)
	}
	return facts
}

// callsHandler reports whether f is where a standard library's server hands one request to the program.
func callsHandler(f report.Frame) bool {
	inPython := strings.HasSuffix(f.File, "/http/server.py") && strings.HasSuffix(f.Function, "handle_one_request")
	return inPython || f.Function == "net/http.serverHandler.ServeHTTP"
}

func startsWorkerProcess(f report.Frame) bool {
	return strings.HasSuffix(f.File, "/multiprocessing/process.py") && strings.HasSuffix(f.Function, "_bootstrap")
}

// startsThreads reports whether f is one of the frames that lie under any thread's first function.
func startsThreads(f report.Frame) bool {
	switch f.Language {
	case "python":
		return containsAny(f.File, "/threading.py", "runpy", "<string>", "/multiprocessing/process.py", "/asyncio/")
	case "go":
		return strings.HasPrefix(f.Function, "runtime.") || strings.HasPrefix(f.Function, "sync.") || containsAny(f.Function, ".gowrap", "time.goFunc")
	}
	return isSystem(f) || f.Module == "" || strings.HasPrefix(f.Function, "_") || containsAny(f.File, "/c++/", "/rustc/") ||
		containsAny(f.Function, "std::", "core::", "alloc::", "execute_native_thread_routine", "boost::detail::thread", "thread_proxy")
}

// ownPackages starts the name of every function inside hangwatch, which a Go test may have linked in.
var ownPackages = path.Dir(reflect.TypeFor[graph]().PkgPath()) + "/"

// servesGo reports whether a thread of a Go program runs only the runtime, or only the watchdog.
func servesGo(t *thread) bool {
	if len(t.wait.Processes) > 0 || t.Goroutine == 1 || t.calls("testing.tRunner") {
		return false
	}
	if t.calls(ownPackages) {
		return true
	}
	inRuntime := t.Goroutine == 0 || t.calls("os/signal.loop", "runtime.gcBgMarkWorker", "runtime.ensureSigM")
	return inRuntime && !t.hasUser() && slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Language == "go" })
}

func containsAny(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

// calls reports whether the function of any frame holds any of the words.
func calls(frames []report.Frame, words ...string) bool {
	return slices.ContainsFunc(frames, func(f report.Frame) bool { return containsAny(f.Function, words...) })
}

func (t *thread) calls(words ...string) bool { return calls(t.Frames, words...) }

func (t *thread) userIndex() int {
	return slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.User })
}

func (t *thread) hasUser() bool { return t.userIndex() >= 0 }

// library returns the calls inside the user's innermost one.
func (t *thread) library() []report.Frame {
	if i := t.userIndex(); i >= 0 {
		return t.Frames[:i]
	}
	return t.Frames
}

// inHandler reports whether the thread is inside a signal handler.
func (t *thread) inHandler() bool {
	return slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Signal })
}

// place names the function that the thread is in, the user's own if it has one.
func (t *thread) place() string {
	i := t.userIndex()
	if i < 0 {
		i = slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.Language == "python" && !strings.HasSuffix(f.Function, "wait") })
	}
	if i < 0 {
		i = slices.IndexFunc(t.Frames, func(f report.Frame) bool {
			return f.Function != "" && f.Function[0] != '_' && !strings.HasPrefix(f.Function, "libcudart_static_")
		})
	}
	if i < 0 || t.Frames[i].Function == "start_thread" { // libc's, below every thread
		return ""
	}
	f := t.Frames[i]
	opensFile := t.wait.Kind == report.WaitFile && strings.HasPrefix(t.Syscall, "open")
	opens := t.wait.Kind == report.WaitFIFO || opensFile
	if opens && isSystem(f) { // the wait's own words say as much
		return ""
	}
	if f.User && f.Line != 0 {
		return fmt.Sprintf("%s (%s:%d)", f.ShortName(), path.Base(f.File), f.Line)
	}
	return f.ShortName()
}

// in is " in " and the thread's place, or "" if that is not known.
func (t *thread) in() string {
	if place := t.place(); place != "" {
		return " in " + place
	}
	return ""
}
