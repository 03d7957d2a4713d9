package cpython

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// readTaskWaits lists the suspended tasks. A wait can add another to those that are yet to be read.
func (s *survey) readTaskWaits() {
	for i := 0; i < len(s.tasks.objects); i++ {
		task := s.tasks.objects[i]
		st := s.tasks.strands[task]
		t := Task{Number: st.task, Stack: &Thread{Name: s.taskName(task), module: s.in.module}, Wait: s.taskWait(st, task)}
		var frames []frame
		for _, sc := range st.scopes {
			frames = append(frames, sc.frame)
		}
		t.Stack.add(s.reader, stack{frames: frames})
		if s.steps < 0 {
			t.Wait = nil
		}
		s.result.Tasks = append(s.result.Tasks, t)
	}
}

// taskWait returns nil for a task that is about to run.
func (s *survey) taskWait(st *strand, task uint64) *report.Wait {
	loop, future := s.tasks.loopOf[st], s.taskField(task, "_fut_waiter")
	l := s.tasks.loops[loop]
	ready := !s.present(future) || s.isDone(future)
	onLoop := &report.Wait{Kind: report.WaitLock, Address: report.Address(loop), Object: "its event loop"}
	switch {
	case s.hasStopped(loop):
		onLoop.Lost = "no thread runs that loop any more"
		return onLoop
	case l != nil && l.heldUp:
		link(onLoop, l.thread, report.EvidenceHeld)
		return onLoop
	case ready && s.isAsleep(l):
		onLoop.Lost = "the loop sleeps on, as nobody woke it when the task became ready"
		return onLoop
	case ready:
		return nil
	}
	wait := &report.Wait{Timed: s.hasDeadline(st)}
	if p, object := s.primitiveOf(st); object != 0 {
		s.primitiveWait(st, wait, p, object)
	} else if len(st.scopes) == 0 || !s.libraryWait(st, wait) {
		s.futureWait(st, wait, future)
	}
	return wait
}

// hasDeadline reports whether a task is inside wait_for, wait or a timeout block with a limit.
func (s *survey) hasDeadline(st *strand) bool {
	limits := func(manager uint64) bool {
		return s.isInstance(manager, "asyncio.timeouts.Timeout") && s.present(s.attribute(manager, "_when"))
	}
	return slices.ContainsFunc(st.scopes, func(sc *scope) bool {
		limited := sc.module == "asyncio.tasks" && s.present(sc.local("timeout"))
		return limited || slices.ContainsFunc(s.contexts(sc), limits)
	})
}

// libraryWait explains the waits that asyncio's own coroutines make on a bare future.
func (s *survey) libraryWait(st *strand, wait *report.Wait) bool {
	top := st.scopes[0]
	switch self := top.local("self"); top.place {
	case "asyncio.tasks.sleep":
		length, _ := s.number(top.local("delay"))
		wait.Kind, wait.Timed = report.WaitSleep, true
		if length > 0 && length < 1e9 {
			wait.Length = report.Seconds(length)
		}
	case "asyncio.tasks.wait_for", "asyncio.tasks._cancel_and_wait":
		if !s.isInstance(top.local("fut"), futureClasses...) {
			return false
		}
		s.futureWait(st, wait, top.local("fut"))
	case "asyncio.tasks._wait":
		s.groupWait(st, wait, top.local("fs"), "tasks", 0)
	case "asyncio.taskgroups.__aexit__", "asyncio.taskgroups._aexit":
		s.groupWait(st, wait, s.attribute(self, "_tasks"), "tasks", 0)
	case "asyncio.base_subprocess._wait":
		wait.Kind = report.WaitChild
		s.addProcess(wait, s.attribute(self, "_proc"))
	case "asyncio.streams._wait_for_data":
		s.descriptorWait(st, wait, s.transportFD(s.attribute(self, "_transport")), false)
	case "asyncio.streams._drain_helper":
		writer := st.innermost("asyncio.streams.drain")
		if writer == nil {
			return false
		}
		s.descriptorWait(st, wait, s.transportFD(s.attribute(writer.local("self"), "_transport")), true)
	case "asyncio.selector_events.sock_recv", "asyncio.selector_events.sock_recv_into", "asyncio.selector_events.sock_recvfrom",
		"asyncio.selector_events.sock_accept":
		s.descriptorWait(st, wait, s.socketFD(top.local("sock")), false)
	case "asyncio.selector_events.sock_sendall", "asyncio.selector_events.sock_connect":
		s.descriptorWait(st, wait, s.socketFD(top.local("sock")), true)
	case "asyncio.base_events.serve_forever":
		wait.Kind, wait.Object, wait.Listening = report.WaitSocket, "a server's socket", true
	default:
		return false
	}
	return true
}

// futureWait fills in a wait for a task or for any other future of asyncio.
func (s *survey) futureWait(st *strand, wait *report.Wait, future uint64) {
	if s.isInstance(future, taskClasses...) {
		wait.Kind, wait.Address, wait.Object = report.WaitFuture, report.Address(future), "the task "+s.taskName(future)
		s.linkTask(wait, future)
		return
	}
	s.primitiveWait(st, wait, primitive{kind: report.WaitFuture, noun: "future"}, future)
}

func (s *survey) descriptorWait(st *strand, wait *report.Wait, fd int, writing bool) {
	timed := wait.Timed
	*wait = report.Wait{Kind: report.WaitSocket, Sending: writing}
	if known := s.host.Descriptor(fd, writing); known != nil {
		*wait = *known
	}
	wait.Timed, wait.Confirmed = timed, false
	if wait.Kind == report.WaitSocket && len(wait.Processes) > 0 {
		s.addPeers(st, wait, s.host.Peers(fd))
	}
}

// transportFD returns the descriptor of a socket's or a pipe's transport, or -1.
func (s *survey) transportFD(transport uint64) int {
	if fd, ok := s.number(cmp.Or(s.attribute(transport, "_sock_fd"), s.attribute(transport, "_fileno"))); ok {
		return int(fd)
	}
	return -1
}

func (s *survey) socketFD(socket uint64) int {
	if !s.isInstance(socket, "_socket.socket") {
		return -1
	}
	return s.int32(socket + s.header)
}
