package cpython

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func TestVersionInText(t *testing.T) {
	for text, want := range map[string]version{
		"3.10.4 (main, Jan  2 2024, 10:00:00) [GCC 12.2.0]":               {major: 3, minor: 10, text: "3.10.4"},
		"3.9.1 | packaged by someone | (default, Jan 2 2021) \n[GCC 9.3]": {major: 3, minor: 9, text: "3.9.1"},
		"3.10.0b2 (default) [Clang]":                                      {major: 3, minor: 10, text: "3.10.0b2", unstable: true},
		"3.10.4 (some other library)":                                     {},
	} {
		assert.Equal(t, want, versionInText([]byte("\x00\x00\x00\x00"+text+"\x00")), text)
	}
}

func TestMergeWithoutStackAddressesGoesByName(t *testing.T) {
	python := func(name string, anchor uint64) call {
		return call{frame: frame{anchor: anchor}, shown: report.Frame{Function: name}}
	}
	thread := Thread{module: "python", calls: []call{python("inner", 10), python("middle", 10), python("outer", 20)}}
	var native []report.Frame
	for _, name := range []string{"time_sleep", "_PyEval_EvalFrameDefault", "map_next", "_PyEval_EvalFrameDefault", "main"} {
		native = append(native, report.Frame{Module: "python", Function: name})
	}
	var names []string
	for _, f := range thread.Merge(native, nil) {
		names = append(names, f.Function)
	}
	assert.Equal(t, []string{
		"time_sleep", "inner", "middle", "_PyEval_EvalFrameDefault", "map_next", "outer", "_PyEval_EvalFrameDefault", "main",
	}, names)
}

func FuzzLineTables(f *testing.F) {
	f.Add([]byte{4, 1, 6, 0x80, 2, 0xff}, uint16(5))
	f.Add([]byte{0x80, 0, 0xd9, 4, 9, 0xe8, 0x43, 1, 0xf8}, uint16(6))
	f.Fuzz(func(t *testing.T, table []byte, offset uint16) {
		// No entry covers more than 255 bytes of code, so this is past the end.
		past := 255*len(table) + int(offset)
		for _, decode := range []func([]byte, int, int) int{lineInPairs, lineInLocations} {
			decode(table, 1, int(offset))
			assert.Zero(t, decode(table, 1, past))
		}
	})
}

func FuzzPublishedLayout(f *testing.F) {
	table := append([]byte("xdebugpy"), make([]byte, debugOffsetsSize)...)
	table[8*44] = 16
	f.Add(table, uint8(0))
	f.Fuzz(func(t *testing.T, table []byte, version uint8) {
		if l, err := publishedLayout(13+int(version%3), table); err == nil {
			assert.Less(t, l.code.bytecode+l.gil.holder, uint64(2<<20))
		}
	})
}
