//go:build linux

package goroutine

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// describeWaits puts each wait but a sleep in one line, by the waiter's innermost function in package main.
func describeWaits(gs []G) map[string]string {
	names := map[int]string{}
	for _, g := range gs {
		for _, f := range slices.Backward(g.Frames) {
			if name := g.process.functionAt(f.PC - 1); strings.HasPrefix(name, "main.") && name != "main.stall" {
				names[g.ID] = name[strings.LastIndexByte(name, '.')+1:]
			}
		}
	}
	address := regexp.MustCompile(` at 0x\w+| main\.\w+`)
	lines := map[string]string{}
	for _, g := range gs {
		if g.Wait == nil || g.Wait.Kind == report.WaitSleep {
			continue
		}
		var links []string
		for _, r := range g.Wait.Releasers {
			links = append(links, string(r.Evidence)+":"+names[r.Goroutine])
		}
		line := fmt.Sprintf("%s, %s %v", g.Wait.Kind, address.ReplaceAllString(g.Wait.Object, ""), links)
		if g.Wait.Timed {
			line += " timed"
		}
		if g.Descriptor != nil {
			line += fmt.Sprint(" writing ", g.Descriptor.Writing)
		}
		lines[names[g.ID]] = strings.TrimSpace(line + " " + g.Test)
	}
	return lines
}

func TestWaitsAndWhoCanEndThem(t *testing.T) {
	want := map[string]string{
		"debit":           "lock, the mutex [held:refund]",
		"refund":          "lock, the mutex [held:debit]",
		"behindDeferring": "lock, the mutex [held:deferring]",
		"behindUnlocking": "lock, the mutex [held:unlocking]",
		"relocking":       "lock, the mutex [held:relocking]",
		"rereading":       "lock, the RWMutex [held:writing]",
		"writing":         "lock, the RWMutex [held:rereading]",
		"behindOnce":      "once, the sync.Once [runs:initializing]",
		"receiving":       "receive, the channel [wakes:producing]",
		"gathering":       "group, the wait group [member:producing]",
		"watching":        "event, the condition [wakes:producing]",
		"selecting":       "event, a select on 2 channels [wakes:draining]",
		"ticking":         "receive, the channel [] timed",
		"ordering":        "send, the channel [wakes:serving]",
		"forgotten":       "receive, a nil channel []",
		"piping":          "poll, IO wait [] writing false",
		"main":            "join, the test TestSuite [runs:suite]",
		"suite":           "join, the test TestSuite/stuck [runs:stuck] TestSuite",
		"paused":          "join, the function of the test that started it [recorded:suite] TestSuite/paused",
	}
	forEachGo(t, func(t *testing.T, toolchain string) {
		for _, flags := range [][]string{nil, {"-ldflags=-s -w"}} {
			p := start(t, build(t, toolchain, "waits", nil, flags...))
			p.ask(t)
			p.open(t)
			var gs []G
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				var err error
				gs, err = Read(p.space, p.mem)
				require.NoError(t, err)
				Link(gs)
				require.Equal(t, want, describeWaits(gs))
			}, testprog.Patience/20, 50*time.Millisecond)
			for _, name := range []string{"the mutex main.ledger", "the channel main.orders"} {
				named := slices.ContainsFunc(gs, func(g G) bool { return g.Wait != nil && g.Wait.Object == name })
				assert.Equal(t, flags == nil, named, name)
			}
		}
	})
}
