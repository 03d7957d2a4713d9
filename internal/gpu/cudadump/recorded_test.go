package cudadump

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/gpu/gpudebug"
	"github.com/hangwatch/hangwatch/report"
)

// recorded returns a dump that testdata/record.sh made.
func recorded(t *testing.T, name string) []byte {
	t.Helper()
	packed, err := os.Open("testdata/" + name + ".core.gz")
	require.NoError(t, err)
	defer packed.Close()
	r, err := gzip.NewReader(packed)
	require.NoError(t, err)
	data, err := io.ReadAll(r)
	require.NoError(t, err)
	return data
}

// outline gives a line for each kernel, and one for each group of its threads.
func outline(dump *Dump) (lines []string) {
	for _, k := range dump.Kernels {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %v %v %s", k.Name, k.Grid, k.Block, k.Fault)))
		for _, stack := range k.Stacks {
			line := fmt.Sprintf("%d (%s):", stack.Threads, stack.Which)
			for _, f := range stack.Frames {
				if line += " " + f.Function; f.Line != 0 {
					line += fmt.Sprintf("@%s:%d", path.Base(f.File), f.Line)
				}
			}
			if stack.Hint == gpudebug.BarrierHint {
				line += ", at a barrier"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

var recordings = map[string][]string{
	"idle": nil,
	"straggler": {
		"reduce_tiles<int> 2x3 96",
		"32 (block (1,2), threads 32-63): await_ticket@scenes.cu:19 take_turn@scenes.cu:23 reduce_tiles<int>@scenes.cu:30",
		"64 (from block (1,2), thread 0): reduce_tiles<int>@scenes.cu:31, at a barrier",
	},
	"debug": {
		"reduce_tiles<int> 2x3 96",
		"32 (block (1,2), threads 32-63): await_ticket@scenes.cu:19 take_turn@scenes.cu:23 reduce_tiles<int>@scenes.cu:30",
		"64 (from block (1,2), thread 0): reduce_tiles<int>@scenes.cu:31, at a barrier",
	},
	"nolines": {
		"reduce_tiles<int> 2x3 96",
		"32 (block (1,2), threads 32-63): await_ticket take_turn reduce_tiles<int>",
		"64 (from block (1,2), thread 0): reduce_tiles<int>, at a barrier",
	},
	"streams": {
		"poll 1 1", "1 (block 0, thread 0): await_ticket@scenes.cu:19 poll@scenes.cu:35",
		"poll 2 32", "64 (from block 0, thread 0): await_ticket@scenes.cu:19 poll@scenes.cu:35",
	},
	"gather": {"gather 1 4 warp illegal address", "4 (block 0, threads 0-3): fetch@scenes.cu:37 gather@scenes.cu:40"},
	"assert": {"check_rows 1 4 warp assertion", "1 (block 0, thread 3): check_rows@scenes.cu:47"},
	"trap":   {"give_up 1 1 trap", "1 (block 0, thread 0): give_up@scenes.cu:52"},
}

func TestRecordedDumps(t *testing.T) {
	for name, want := range recordings {
		t.Run(name, func(t *testing.T) {
			dump, err := readBytes(recorded(t, name))
			require.NoError(t, err)
			assert.Equal(t, want, outline(dump))
			assert.Equal(t, []report.Device{{Vendor: "NVIDIA", Model: "NVIDIA H100 80GB HBM3", Target: "sm_90"}}, dump.Devices)
		})
	}
}

func TestRecordingsHoldOnlyTheirOwnModule(t *testing.T) {
	for name := range recordings {
		data := recorded(t, name)
		for header := data[le.Uint64(data[40:]):]; len(header) >= sectionHeaderSize; header = header[sectionHeaderSize:] {
			if kind := elf.SectionType(le.Uint32(header[4:])); kind == imageSection || kind == imageSection-1 {
				image := data[le.Uint64(header[24:]):][:le.Uint64(header[32:])]
				assert.True(t, strings.Contains(string(image), "store_and_leave"), name)
			}
		}
	}
}

// The driver has been seen to give such addresses for a few of the warps in a loop.
func TestFalseReturnAddressesSetNoThreadsApart(t *testing.T) {
	data := recorded(t, "streams")
	f, err := open(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	calls := f.sections[callsSection]
	for i := 5; i < len(calls); i += 7 {
		le.PutUint64(data[calls[i].offset+callReturn:], 0x7000+uint64(i)*instructionSize)
	}
	got, err := readBytes(data)
	require.NoError(t, err)
	require.Len(t, got.Kernels, 2)
	for _, k := range got.Kernels {
		require.Len(t, k.Stacks, 1)
		assert.Equal(t, k.Grid[0]*k.Block[0], k.Stacks[0].Threads)
		assert.Equal(t, "await_ticket", k.Stacks[0].Frames[0].Function)
		assert.NotEmpty(t, k.Stacks[0].Frames[len(k.Stacks[0].Frames)-1].Function)
	}
}

func TestEveryCutIsRefused(t *testing.T) {
	data := recorded(t, "straggler")
	for size := len(data) - 1; size >= 0; size -= 997 {
		_, err := readBytes(data[:size])
		require.ErrorIs(t, err, ErrCutShort, "%d bytes", size)
	}
}

func TestFileThatWasEmptyAMomentAgoIsNotWhole(t *testing.T) {
	_, _, err := sectionTable(bytes.NewReader(recorded(t, "straggler")[:4096]), 0)
	assert.ErrorIs(t, err, ErrCutShort)
}

func TestDamageGivesADumpOrAClearError(t *testing.T) {
	whole := recorded(t, "straggler")
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		data := slices.Clone(whole)
		for range 200 {
			data[headerSize+random.IntN(len(data)-headerSize)] = byte(random.Uint32())
		}
		if _, err := readBytes(data); err != nil {
			require.ErrorContains(t, err, "the GPU core dump")
			require.NotContains(t, err.Error(), "runtime error")
		}
	}
}
