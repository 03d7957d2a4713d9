package pclntab

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const tableAddr, textAddr = 0x5000, 0x1000

// sample returns a table with one function of 16 bytes, and its moduledata.
func sample() (table, moduledata []byte) {
	put := func(to []byte, values any) []byte {
		to, _ = binary.Append(to, binary.LittleEndian, values)
		return to
	}
	const names, units, files, values, funcs = 72, 80, 84, 92, 104
	table = put([]byte(Magic+"\x01\x08"), []uint64{1, 1, 0, names, units, files, values, funcs})
	table = append(table, "main.f\x00\x00"+"\x00\x00\x00\x00"+"main.go\x00"...)
	table = append(table, "\x00"+"\x02\x04\x30\x0c\x00"+"\x02\x10\x00"+"\x10\x10\x00"...) // frame sizes, file, line
	table = put(table, []uint32{0, 12, 16, 0, 0, 0, 0, 1, 6, 9, 0, 0, 0, 0})
	var words [moduleFuncData + 1]uint64
	words[moduleNames], words[moduleMinPC], words[moduleText] = tableAddr+names, textAddr, textAddr
	return table, put(nil, words[:])
}

func TestSample(t *testing.T) {
	data, moduledata := sample()
	table := New(data, tableAddr, moduledata, func(uint64) []byte { return nil })
	fn, ok := table.Find(textAddr + 15)
	require.True(t, ok)
	assert.Equal(t, []Call{{"main.f", "main.go", 7}}, fn.Calls(textAddr))
	for pc, want := range map[uint64]uint64{textAddr + 3: 0, textAddr + 4: 24} {
		size, ok := fn.FrameSize(pc)
		assert.True(t, ok)
		assert.Equal(t, want, size)
	}
	_, ok = table.Find(textAddr + 16)
	assert.False(t, ok)
}

func FuzzTable(f *testing.F) {
	data, moduledata := sample()
	f.Add(data, moduledata)
	f.Fuzz(func(t *testing.T, data, moduledata []byte) {
		table := New(data, tableAddr, moduledata, func(uint64) []byte { return data })
		table.Named("main.f")
		if fn, ok := table.Find(textAddr + 8); ok {
			fn.FrameSize(textAddr + 8)
			require.LessOrEqual(t, len(fn.Calls(textAddr+8)), maxInlineDepth+1)
		}
	})
}
