package goroutine

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// This file puts waits on the standard library's private channels and wait groups in the words of its callers.

const (
	roundTrip       = "net/http.(*persistConn).roundTrip"
	awaitCopiers    = "os/exec.(*Cmd).awaitGoroutines"
	closeServer     = "net/http/httptest.(*Server).Close"
	shutDownServer  = "net/http.(*Server).Shutdown"
	callHandler     = "net/http.serverHandler.ServeHTTP"
	serveConnection = "net/http.(*conn).serve"
)

// libraryWaits goes by the function that makes the wait.
var libraryWaits = map[string]report.Wait{
	"io.(*pipe).read":   {Kind: report.WaitReceive, Object: "an io.Pipe", Detail: "a read ends only when the other end is written or closed"},
	"io.(*pipe).write":  {Kind: report.WaitSend, Object: "an io.Pipe", Detail: "it has no buffer, so a write lasts until all of it is read"},
	"net.(*pipe).read":  {Kind: report.WaitReceive, Object: "a net.Pipe"},
	"net.(*pipe).write": {Kind: report.WaitSend, Object: "a net.Pipe", Detail: "it has no buffer, so a write lasts until all of it is read"},
	"net/http.(*Transport).getConn": {
		Kind: report.WaitSemaphore, Object: "a connection from its http.Transport",
		Detail: "one is being dialled, or MaxConnsPerHost are in use: a response keeps its own until its Body is closed",
	},
	"database/sql.(*DB).conn": {
		Kind: report.WaitSemaphore, Object: "a free connection of its sql.DB",
		Detail: "all are in use: Rows and a Tx keep theirs until they are closed",
	},
	roundTrip:      {Kind: report.WaitFuture, Object: "an HTTP request"},
	awaitCopiers:   {Kind: report.WaitFuture, Object: "copying a command's input and output"},
	closeServer:    {Kind: report.WaitGroup, Object: "the requests that its server is handling"},
	shutDownServer: {Kind: report.WaitGroup, Object: "the requests that its server is handling"},
}

// inLibrary reports whether a function is in one of the standard packages that keep their channels to themselves.
func inLibrary(function string) bool {
	name, _, _ := strings.Cut(function, ".")
	root, _, _ := strings.Cut(name, "/")
	return slices.Contains([]string{"net", "os", "io", "context", "database", "crypto", "log"}, root)
}

// waitingFunction returns the one that called into the runtime or package sync.
func (p *process) waitingFunction(g *G) string {
	if depth := p.runtimeDepth(g); depth < len(g.Frames) {
		return p.functionAt(g.Frames[depth].PC - 1)
	}
	return ""
}

func (p *process) calls(g *G, function string) bool {
	for _, f := range g.Frames {
		if p.functionAt(f.PC-1) == function {
			return true
		}
	}
	return false
}

func (p *process) nameLibraryWait(g *G) {
	function := p.waitingFunction(g)
	known, ok := libraryWaits[function]
	if !ok || g.Wait.Kind == report.WaitLock {
		return
	}
	g.Wait.Kind, g.Wait.Object, g.Wait.Detail = known.Kind, known.Object, known.Detail
	g.Wait.Timed = g.Wait.Timed && function != shutDownServer // its timer only makes it look again
	g.onPipe = strings.Contains(function, ".(*pipe).")
}

// offerPipes offers the pipes that a goroutine has. They are used through interfaces, so its code does not show how.
func (l *linker) offerPipes(g *G, words []uint64) {
	for _, word := range words {
		for _, r := range l.reach(word, 2) {
			if l.pipes[r.addr] {
				l.offer(g, r.addr, actSend|actReceive, r.nearness)
			}
		}
	}
}

// linkLibraries runs last, as it builds on the other links.
func (l *linker) linkLibraries(gs []G) {
	byID := map[int]*G{}
	var handlers []report.Releaser
	for i := range gs {
		g := &gs[i]
		if byID[g.ID] = g; len(handlers) < maxReleasers && l.calls(g, callHandler) {
			handlers = append(handlers, report.Releaser{Goroutine: g.ID, Evidence: report.EvidenceRuns})
		}
	}
	for _, g := range gs {
		if g.Wait == nil || g.Wait.Kind == report.WaitLock {
			continue
		}
		switch l.waitingFunction(&g) {
		case roundTrip:
			l.takeOverWait(g.Wait, byID, "net/http.(*persistConn).readLoop")
		case awaitCopiers:
			l.takeOverWait(g.Wait, byID, "io.copyBuffer")
		case closeServer, shutDownServer:
			g.Wait.Releasers = slices.Clip(handlers)
		case "net/http.(*Transport).getConn":
			g.Wait.Releasers = slices.DeleteFunc(g.Wait.Releasers, func(r report.Releaser) bool { return !l.calls(byID[r.Goroutine], "net/http.(*Transport).dialConn") })
		}
	}
}

// takeOverWait replaces a wait for one of the library's own goroutines by that goroutine's wait for a descriptor.
func (l *linker) takeOverWait(wait *report.Wait, byID map[int]*G, helperFunction string) {
	wait.Releasers = slices.DeleteFunc(wait.Releasers, func(r report.Releaser) bool { return !l.calls(byID[r.Goroutine], helperFunction) })
	for _, r := range wait.Releasers {
		if helper := byID[r.Goroutine]; helper.Descriptor != nil {
			timed := wait.Timed
			*wait = *helper.Wait
			wait.Timed, wait.ForWork = timed, false
			helper.Wait.ForWork = true // it has no business of its own
			return
		}
	}
}
