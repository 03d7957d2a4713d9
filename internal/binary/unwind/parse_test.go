package unwind

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// sampleTable describes a function at 0x1000 that pushes rbp, and later pops it.
const sampleTable = "\x14\x00\x00\x00" + "\x00\x00\x00\x00" + "\x01zR\x00\x01\x78\x10\x01\x03" + "\x0c\x07\x08\x90\x01\x00\x00" +
	"\x1c\x00\x00\x00" + "\x1c\x00\x00\x00" + "\x00\x10\x00\x00" + "\x20\x00\x00\x00" + "\x00" +
	"\x41\x0e\x10\x86\x02" + "\x48\x0a\x0e\x08\xc6" + "\x41\x0b" + "\x00\x00\x00"

func TestTableWithoutHeader(t *testing.T) {
	tab := &table{data: []byte(sampleTable)}
	tab.buildIndex()
	for addr, want := range map[uint64]int64{0x1000: 8, 0x1001: 16, 0x1009: 8, 0x101f: 16} {
		f, ok := tab.find(addr)
		require.True(t, ok)
		assert.Equal(t, want, f.rowAt(addr).cfa.offset, "%#x", addr)
	}
	_, ok := tab.find(0x1020)
	assert.False(t, ok)
}

func FuzzTable(f *testing.F) {
	f.Add([]byte(sampleTable), []byte{}, false)
	f.Add([]byte(sampleTable), []byte("\x00\x10\x00\x00\x18\x00\x00\x00"), true)
	f.Fuzz(func(t *testing.T, data, sorted []byte, debug bool) {
		tab := &table{data: data, sorted: sorted, debug: debug}
		if len(sorted) == 0 {
			tab.buildIndex()
		}
		const addr = 0x1010
		if f, ok := tab.find(addr); ok {
			require.True(t, f.start <= addr && addr < f.end)
			if r := f.rowAt(addr); r != nil {
				w, regs := walker{arch: &amd64, mem: memory.NewCache(bytes.NewReader(data))}, amd64.bare(0, addr)
				_, _ = w.apply(&regs, r)
			}
		}
	})
}

var expressions = map[string]uint64{
	"\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22": 24, // a PLT entry's CFA, after its push
	"\x77\x78\x06":                     0x0807060504030201,
	"\x30\x94\x02":                     0x0201,
	"\x09\xfa\x32\x1b\x19":             3,
	"\x31\x32\x33\x17\x1c\x1c":         4,
	"\x31\x32\x16\x14\x1e\x23\x05":     7,
	"\x37\x31\x28\x01\x00\x38":         7,
	"\x0a\x00\x01\x34\x25\x35\x1d\x20": ^uint64(1),
}

func evaluateSample(expr []byte) (uint64, error) {
	regs := amd64.bare(8, 0x100b)
	return evaluate(expr, &regs, memory.NewCache(bytes.NewReader([]byte{1, 2, 3, 4, 5, 6, 7, 8})))
}

func TestExpressions(t *testing.T) {
	for expr, want := range expressions {
		got, err := evaluateSample([]byte(expr))
		assert.NoError(t, err, "%x", expr)
		assert.Equal(t, want, got, "%x", expr)
	}
	for expr, want := range map[string]error{
		"": errMalformed, "\x22": errMalformed, "\x31\x30\x1b": errMalformed, "\x2f\xfd\xff": errMalformed,
		"\x76\x00": errUnknownRegister, "\x4f\x06": memory.ErrUnreadable,
	} {
		_, err := evaluateSample([]byte(expr))
		assert.ErrorIs(t, err, want, "%x", expr)
	}
}

func FuzzExpression(f *testing.F) {
	for expr := range expressions {
		f.Add([]byte(expr))
	}
	f.Fuzz(func(t *testing.T, expr []byte) {
		value, err := evaluateSample(expr)
		require.True(t, err == nil || value == 0)
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x48\x81\xec\x00\x01\x00\x00"))
	f.Add([]byte("\x62\xe1\xfe\x28\x6f\x44\x24\x01"))
	f.Add([]byte("\xfd\x7b\xb9\xa9"))
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, a := range []*arch{&amd64, &arm64} {
			require.LessOrEqual(t, a.decode(code, 0x1000).size, min(len(code), maxInstruction))
		}
	})
}
