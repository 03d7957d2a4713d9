package capture

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/capture/waits"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/lang/goroutine"
	"github.com/hangwatch/hangwatch/report"
)

func (t *target) readRuntimes(mem *memory.Cache) {
	var err error
	if t.python, err = cpython.Read(t.space, mem); err != nil {
		t.gap("python", err.Error(), "run it under a version that docs/languages.md lists, or use Python's faulthandler")
	}
	if t.goroutines, err = goroutine.Read(t.space, mem); err != nil {
		t.gap("goroutines", err.Error(), "pass --signal QUIT to have the program print its own goroutines")
	}
	for i := range t.threads {
		th := &t.threads[i]
		if python := t.pythonOf(th); python != nil && python.Name != "" {
			th.Name = python.Name
		}
	}
}

// readRuntimeWaits runs after the kernel's waits were read, which it refines.
func (t *target) readRuntimeWaits(scene *waits.Scene, mem *memory.Cache) {
	if t.python != nil {
		t.readPythonWaits(scene, mem)
	}
	process := t.waitsProcess(mem)
	for _, g := range t.goroutines {
		if g.Descriptor == nil {
			continue
		}
		*g.Wait = *scene.OfDescriptor(process, g.Descriptor.FD, g.Descriptor.Writing)
		if g.Wait.Kind == report.WaitSocket && slices.Contains(g.Wait.Processes, process.PID) {
			g.Descriptor.Peers = scene.Peers(process, g.Descriptor.FD)
		}
	}
}

// linkRuntimes adds the goroutines and tasks that are on no thread, and the links that lead from one process to another.
func linkRuntimes(targets []*target) {
	for _, t := range targets {
		t.addGoroutines()
		t.addTasks()
		for i := range t.threads { // the appends have moved them
			t.threads[i].Thread = &t.process.Threads[i]
		}
	}
	linkSharedLocks(targets)
}

// addParked adds a goroutine or task that is on no thread.
func (t *target) addParked(parked report.Thread, looks ...look) {
	if parked.State = "S"; parked.Wait == nil {
		parked.State = "R"
	}
	t.process.Threads = append(t.process.Threads, parked)
	t.threads = append(t.threads, thread{looks: looks})
}

// addGoroutines continues threads' stacks into the goroutines that they run, and adds a thread for each parked one.
func (t *target) addGoroutines() {
	if len(t.goroutines) == 0 {
		return
	}
	byInner := map[int]*thread{}
	for i := range t.threads {
		byInner[t.threads[i].inner] = &t.threads[i]
	}
	migrants := t.followMigrants()
	for _, g := range t.goroutines {
		if th := byInner[g.TID]; th != nil {
			th.Goroutine, th.Creator, th.Test = g.ID, g.Creator, g.Test
			if len(th.looks) == 0 && g.Frames != nil {
				reason, _ := t.whyNoStack(th)
				th.looks = []look{{by: RouteProc, err: errors.New("no C frames: " + reason)}}
			}
			for j := range th.looks {
				th.looks[j].frames = goroutine.Splice(th.looks[j].frames, g)
			}
		}
	}
	t.linkGoroutines(byInner)
	for _, g := range t.goroutines {
		if g.System || byInner[g.TID] != nil || g.Frames == nil {
			continue
		}
		parked := report.Thread{Name: "goroutine " + strconv.Itoa(g.ID), Goroutine: g.ID, Creator: g.Creator, Test: g.Test, Wait: g.Wait}
		if m, moves := migrants[g.ID]; moves {
			parked.Activity = m.activity
			t.addParked(parked, m.looks...)
		} else {
			t.addParked(parked, look{by: RouteProc, frames: g.Frames})
		}
	}
}

// linkGoroutines runs once the running goroutines have frames too, as one of them may hold a lock.
func (t *target) linkGoroutines(byInner map[int]*thread) {
	gs := slices.Clone(t.goroutines)
	for i, g := range gs {
		if th := byInner[g.TID]; th != nil && len(th.looks) > 0 && g.Frames == nil {
			own := slices.IndexFunc(th.looks, func(l look) bool { return g.RanAs(l.frames) })
			gs[i].Frames = th.looks[max(own, 0)].frames
		}
	}
	t.guarded(func() {
		if !goroutine.Link(gs) {
			t.gap("waits", fmt.Sprintf("pid %d has too many goroutines to search them all for who can end a wait", t.polled.PID),
				"a lock's holder may be among the newest: see their stacks")
		}
	})
}
