//go:build linux

package goroutine

import (
	"debug/elf"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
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
		"gathering":       "group, the wait group [runs:producing]",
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

// garbled gives a process's memory with some words replaced by others of the same page.
type garbled struct {
	mem  io.ReaderAt
	seed uint64
}

func (g garbled) ReadAt(p []byte, off int64) (int, error) {
	n, err := g.mem.ReadAt(p, off)
	random := rand.New(rand.NewPCG(g.seed, uint64(off)))
	for range n / 512 {
		copy(p[random.IntN(n/8)*8:][:8], p[random.IntN(n/8)*8:])
	}
	return n, err
}

func TestDamagedMemoryGivesBoundedLinks(t *testing.T) {
	p := start(t, build(t, "go", "waits", nil))
	p.ask(t)
	p.open(t)
	waits := 0
	for seed := range uint64(30) {
		gs, _ := Read(p.space, memory.NewCache(garbled{p.mem, seed}))
		Link(gs)
		for _, g := range gs {
			if g.Wait != nil {
				waits++
				assert.LessOrEqual(t, len(g.Wait.Releasers), maxReleasers)
			}
		}
	}
	assert.Positive(t, waits)
}

func TestReturnsAtOnce(t *testing.T) {
	for code, want := range map[string]bool{
		"\x48\x83\xc4\x18\x5d\xc3":                 true,  // ADD, POP, RET
		"\x90\x48\x81\xc4\x00\x01\x00\x00\x5d\xc3": true,  // with padding and a large frame
		"\xeb\x02\x5d\xc3":                         false, // a jump back into a loop
		"\x48\x83\xc4":                             false,
	} {
		assert.Equal(t, want, returnsAtOnce(elf.EM_X86_64, []byte(code)), "%x", code)
	}
	const restore, ret, jump = "\xfe\x07\x43\xf8", "\xc0\x03\x5f\xd6", "\xf0\xff\xff\x17"
	assert.True(t, returnsAtOnce(elf.EM_AARCH64, []byte(restore+ret)))
	assert.False(t, returnsAtOnce(elf.EM_AARCH64, []byte(jump+ret)))
}
