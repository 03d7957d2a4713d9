package goroutine

import (
	"cmp"
	"fmt"
	"strings"
)

// A layout holds the offsets of the fields that are read.
type layout struct {
	g struct {
		low, high, m, sp, pc, self, syscallSP, syscallPC   uint64
		status, id, reason, turns, start, waiting, creator uint64
	}
	m struct{ tid, current, vdsoSP, vdsoPC uint64 }
	// sudog.next leads to the goroutine's next channel, and sudog.link to the next waiter.
	sudog   struct{ g, next, link, elem, channel uint64 }
	channel struct{ element, receivers uint64 }
}

// Offsets in the descriptors that package reflect reads, unchanged since Go 1.19.
const (
	typeKind      = 23
	pointerElem   = 48
	structFields  = 56
	fieldSize     = 24
	kindMask      = 0x1f
	kindStruct    = 25
	maxFields     = 256
	maxStructSize = 1 << 16
)

type field struct{ typ, offset uint64 }

// fields returns the fields of a struct type by name, or nil for anything else.
func (p *process) fields(typ uint64) map[string]field {
	size, array, count := p.word(typ), p.word(typ+structFields), p.word(typ+structFields+8)
	if p.word(typ+typeKind)&kindMask != kindStruct || count > maxFields || size > maxStructSize {
		return nil
	}
	fields := make(map[string]field, count)
	for i := range count {
		at := array + i*fieldSize
		// A name is a byte of flags, a length that here fits one byte, and the text.
		name := p.word(at)
		text, _ := p.mem.Bytes(name+2, int(byte(p.word(name+1))))
		if offset := p.word(at + 16); offset <= size {
			fields[string(text)] = field{p.word(at + 8), offset}
		}
	}
	return fields
}

// readLayout takes the descriptor of runtime.g, which leads to the other types.
func (p *process) readLayout(g uint64) (err error) {
	known := map[uint64]map[string]field{}
	find := func(typ uint64, path string) field {
		f := field{typ: typ}
		for name := range strings.SplitSeq(path, ".") {
			if known[f.typ] == nil {
				known[f.typ] = p.fields(f.typ)
			}
			inner, ok := known[f.typ][name]
			if !ok {
				err = cmp.Or(err, fmt.Errorf("the runtime has an unknown layout, with no field %s", path))
			}
			f = field{inner.typ, f.offset + inner.offset}
		}
		return f
	}
	m := p.word(find(g, "m").typ + pointerElem)
	sudog := p.word(find(g, "waiting").typ + pointerElem)
	for _, want := range []struct {
		typ    uint64
		path   string
		offset *uint64
	}{
		{g, "stack.lo", &p.g.low},
		{g, "stack.hi", &p.g.high},
		{g, "m", &p.g.m},
		{g, "sched.sp", &p.g.sp},
		{g, "sched.pc", &p.g.pc},
		{g, "sched.g", &p.g.self},
		{g, "syscallsp", &p.g.syscallSP},
		{g, "syscallpc", &p.g.syscallPC},
		{g, "atomicstatus", &p.g.status},
		{g, "goid", &p.g.id},
		{g, "waitreason", &p.g.reason},
		{g, "trackingSeq", &p.g.turns},
		{g, "startpc", &p.g.start},
		{g, "waiting", &p.g.waiting},
		{m, "procid", &p.m.tid},
		{m, "curg", &p.m.current},
		{m, "vdsoSP", &p.m.vdsoSP},
		{m, "vdsoPC", &p.m.vdsoPC},
		{sudog, "g", &p.sudog.g},
		{sudog, "waitlink", &p.sudog.next},
		{sudog, "next", &p.sudog.link},
		{sudog, "elem", &p.sudog.elem},
		{sudog, "c", &p.sudog.channel},
	} {
		*want.offset = find(want.typ, want.path).offset
	}
	p.g.creator = known[g]["parentGoid"].offset // from Go 1.21
	// From Go 1.26 on, a sudog's pointer to its channel has no type. Go 1.23 added a timer before these fields.
	p.channel.element, p.channel.receivers = 40, 64
	if fields := p.fields(p.word(known[sudog]["c"].typ + pointerElem)); fields["recvq"].typ != 0 {
		p.channel.element, p.channel.receivers = fields["elemtype"].offset, fields["recvq"].offset
	}
	return err
}
