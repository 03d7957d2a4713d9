package goroutine

import "strings"

// A testLayout holds the offsets of the fields of testing.T that are read. It is all zero where they were not found.
type testLayout struct{ name, runner, signal uint64 }

// readTest finds the T of a goroutine that package testing started. It is the first argument
// of tRunner, which is kept at the top of the stack, so the goroutine may be running.
func (p *process) readTest(g *G) {
	const topWords, maxName = 64, 1024
	if !strings.HasPrefix(g.Start, "testing.(*T).Run") && g.Start != "testing.tRunner" {
		return
	}
	l := p.testLayout()
	for i := uint64(1); i <= topWords && l.name != 0; i++ {
		t := p.word(g.stack.high - 8*i)
		if t >= lowestAddress && p.text(t+l.runner) == "testing.tRunner" {
			name, _ := p.mem.Bytes(p.word(t+l.name), int(min(p.word(t+l.name+8), maxName)))
			g.Test, g.testSignal = string(name), p.word(t+l.signal)
			return
		}
	}
}

func (p *process) testLayout() testLayout {
	if p.test == nil {
		p.test = &testLayout{}
		// Run allocates a T, so it refers to that type.
		common := p.fields(p.usedBy("testing.(*T).Run", func(addr uint64) bool { return p.fields(addr)["common"].typ != 0 }))["common"]
		if f := p.fields(common.typ); f["name"].typ != 0 && f["runner"].typ != 0 {
			*p.test = testLayout{common.offset + f["name"].offset, common.offset + f["runner"].offset, common.offset + f["signal"].offset}
		}
	}
	return *p.test
}
