package diagnose

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// This file looks into servers that keep a client waiting.

// noteAcceptor says what the thread that should accept a connection on the trail does instead.
func (g *graph) noteAcceptor(f *finding) {
	i := slices.IndexFunc(f.trail, func(t *thread) bool { return t.wait.Unaccepted && len(t.wait.Processes) == 1 })
	if i < 0 || f.Kind != report.Blocked {
		return
	}
	client := f.trail[i]
	server := g.byPID[client.wait.Processes[0]]
	if server == nil {
		return
	}
	servesEarlier := func(t *thread) bool { return t.wait.Remote != "" && t.wait.Local == client.wait.Remote }
	tie, found := "it runs a server's loop, and is not accepting", server.filter((*thread).isAwayFromAccept)
	if len(found) != 1 {
		found = server.filter(servesEarlier)
	}
	if len(found) != 1 {
		return
	}
	t := found[0]
	if servesEarlier(t) {
		tie = "that is an earlier connection to the same port"
		f.Advice = "if this server takes one connection at a time, close the earlier one first, or serve each in a thread of its own"
	}
	if !slices.Contains(f.trail, t) {
		note := f.spare(t, t.doing()+"; "+tie)
		f.Notes = slices.Insert(f.Notes, 0, note)
	}
}

// readerOfIdleServer returns the index of a thread that reads the output of a server that it has started,
// if the path ends at that server's wait for connections, and else -1. Such a server owes it no further line.
func readerOfIdleServer(path []*thread) int {
	i := len(path) - 1
	if !path[i].wait.Listening || path[i].posture != resting {
		return -1
	}
	for i--; i >= 0 && path[i+1].process.parent == path[i].process; i-- {
		switch t := path[i]; {
		case t.wait.Kind == report.WaitPipeRead && t.stack.ownCode && !t.stack.awaitsProcess:
			return i
		case t.wait.Kind != report.WaitChild: // as a shell's in between would be
			return -1
		}
	}
	return -1
}

// explainReader blames the end of a path, which reads the output of an idle server.
func (g *graph) explainReader(path []*thread, edges []edge, server *thread) finding {
	f := g.explainEnd(path, edges)
	note := f.spare(server, waitText(server, nil)+server.in()+"; it has the pipe's write end, and is an idle server")
	f.Notes = slices.Insert(f.Notes, 0, note)
	f.Advice = "the server is up: check that it prints what the reader awaits, on this stream, and flushes it; the pipe ends only when the server does"
	return f
}

// isAwayFromAccept reports whether t is the loop of a Python server, and has gone into a request.
func (t *thread) isAwayFromAccept() bool {
	return callsIn(t.Frames, "/socketserver.py", "_handle_request_noblock")
}

// callsManager reports whether t waits for the answer to a call through a proxy of a multiprocessing.Manager.
func (t *thread) callsManager() bool {
	return t.wait.Kind == report.WaitSocket && callsIn(t.library(), managersFile, "_callmethod")
}

const managersFile = "/multiprocessing/managers.py"

// managerCulprits returns the threads of a manager's process that may be at fault. One that waits in a lock
// or a queue only stands in for its client, and nothing says which thread serves which client.
func (p *process) managerCulprits() []*thread {
	return p.set("manager", "", func() []*thread {
		answering := p.filter(func(t *thread) bool {
			awaitsRequest := t.wait.Kind == report.WaitSocket && !t.stack.ownCode
			return !awaitsRequest && callsIn(t.Frames, managersFile, "serve_client")
		})
		if slices.ContainsFunc(answering, func(t *thread) bool { return !t.stack.ownCode }) {
			answering = nil
		}
		return distinct(append(answering, p.filter(func(t *thread) bool { return t.posture == stuck })...))
	})
}

// callsIn reports whether a frame is of that function in that file. Before Python 3.11, a function's name lacks its class.
func callsIn(frames []report.Frame, file, function string) bool {
	return slices.ContainsFunc(frames, func(f report.Frame) bool {
		return strings.HasSuffix(f.Function, function) && strings.HasSuffix(f.File, file)
	})
}
