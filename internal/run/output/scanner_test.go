package output

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hangwatch/hangwatch/report"
)

var epoch = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)

func second(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

// scanned gives a new scanner one chunk a second.
func scanned(chunks ...string) *Scanner {
	s := NewScanner(epoch)
	stream := s.Stream()
	for i, chunk := range chunks {
		stream.Scan([]byte(chunk), second(i+1))
	}
	return s
}

// flooded gives a new scanner all of data in an instant, in chunks of a pipe's size.
func flooded(data []byte) *Scanner {
	s := NewScanner(epoch)
	stream := s.Stream()
	for chunk := range slices.Chunk(data, 64<<10) {
		stream.Scan(chunk, second(1))
	}
	return s
}

func tailOf(s *Scanner) []string {
	var lines []string
	for _, line := range s.Summary().Tail {
		lines = append(lines, fmt.Sprintf("%s ×%d", line.Text, line.Count))
	}
	return lines
}

func TestSilence(t *testing.T) {
	s := scanned()
	assert.Zero(t, s.LastOutput())
	assert.Equal(t, Summary{Progress: report.Progress{Watched: true}}, s.Summary())
}

func TestTail(t *testing.T) {
	for name, c := range map[string]struct{ chunks, want []string }{
		"colour and CRLF": {[]string{"\ufeff\x1b[1;32mok\x1b[0m\r\n\x1b]0;title\ano\x1b(B\r\n"}, []string{"ok ×1", "no ×1"}},
		"cut escape":      {[]string{"a\x1b[3", "2mb\n"}, []string{"ab ×1"}},
		"progress bar":    {[]string{"\r 1%", "\r 2%", "\r 3%\r"}, []string{" 3% ×1"}},
		"finished bar":    {[]string{"\r50%\r100%\ndone\n"}, []string{"100% ×1", "done ×1"}},
		"backspaces":      {[]string{"work |", "\b/", "\b-"}, []string{"work - ×1"}},
		"repeats":         {[]string{"a\nb\nb\n\nb\n", "b\nc"}, []string{"a ×1", "b ×4", "c ×1"}},
		"timestamps":      {[]string{"10:00:01 idle\n", "10:00:02 idle\n"}, []string{"10:00:02 idle ×2"}},
		"long line":       {[]string{strings.Repeat("x", maxLine+5) + "\n"}, []string{strings.Repeat("x", maxLine) + "… [5 more bytes] ×1"}},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, tailOf(scanned(c.chunks...))) })
	}
}

func TestStreamsKeepTheirOwnLines(t *testing.T) {
	s := NewScanner(epoch)
	stdout, stderr := s.Stream(), s.Stream()
	stdout.Scan([]byte("half "), second(1))
	stderr.Scan([]byte("warning\nname? "), second(2))
	stdout.Scan([]byte("a line\n"), second(3))
	assert.Equal(t, []report.Line{{Text: "warning", Count: 1, At: 2}, {Text: "half a line", Count: 1, At: 3}, {Text: "name?", Count: 1, At: 2}},
		s.Summary().Tail)
	assert.Equal(t, second(3), s.LastOutput())
	assert.EqualValues(t, 3, s.Summary().Progress.LastOutput)
}

func TestFloodKeepsItsLastLines(t *testing.T) {
	var data []byte
	for i := range 50_000 {
		data = fmt.Appendf(data, "line %d\n", i)
	}
	for _, lines := range []int{defaultTail, 200} {
		s := NewScanner(epoch)
		s.SetTail(lines)
		stream := s.Stream()
		for chunk := range slices.Chunk(data, 4000) {
			stream.Scan(chunk, second(1))
		}
		tail := s.Summary().Tail
		require.Len(t, tail, lines)
		for i, line := range tail {
			assert.Equal(t, fmt.Sprint("line ", 50_000-lines+i), line.Text)
		}
	}
}

func TestFloodCountsRepeats(t *testing.T) {
	data := []byte("start\n")
	for i := range 30_000 {
		data = fmt.Appendf(data, "[%d.%06d] queue is full\n", i/1000, i)
	}
	s := flooded(data)
	assert.Equal(t, []string{"start ×1", "[29.029999] queue is full ×30000"}, tailOf(s))
	assert.Equal(t, 29_999, s.Summary().Progress.Repeats)
}

func TestFloodSaysWhatItSkipped(t *testing.T) {
	data := append(variedLog(1<<20), strings.Repeat("\nstuck", 100_000)...)
	tail := tailOf(flooded(data))
	assert.Contains(t, tail[len(tail)-2], "lines skipped here")
}

func TestFloodStillFindsAFault(t *testing.T) {
	for _, filler := range [][]byte{variedLog(1 << 20), bytes.Repeat([]byte("same\n"), 1<<18), make([]byte, 1<<20)} {
		faults := flooded(slices.Concat(filler, []byte(" CUDA error: out of memory "), filler)).Summary().Faults
		require.Len(t, faults, 1)
		assert.Contains(t, faults[0].Message, "CUDA error: out of memory")
	}
}

func TestMemoryIsConstant(t *testing.T) {
	s := NewScanner(epoch)
	stream, chunk := s.Stream(), make([]byte, 64<<10)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := range 128 {
		stream.Scan(chunk, second(i/100))
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2<<20))
	assert.Contains(t, s.Summary().Tail[0].Text, fmt.Sprint(8<<20-maxLine, " more bytes"))
}

func TestConcurrentUse(t *testing.T) {
	s := NewScanner(epoch)
	var group sync.WaitGroup
	for range 2 {
		stream := s.Stream()
		group.Go(func() {
			for i := range 200 {
				stream.Scan([]byte("hipErrorOutOfMemory\n[ RUN      ] A.B\n"), second(i))
				s.Summary()
				s.Test()
			}
		})
	}
	group.Wait()
	assert.Equal(t, 400, s.Summary().Faults[0].Count)
}

func TestFilterFindsEveryKeywordAnywhere(t *testing.T) {
	for number, word := range keywords() {
		require.GreaterOrEqual(t, len(word), shortKeyword, word)
		for lead := range 2*blockSize + 4 {
			for _, trail := range []int{0, 70} {
				at := -1
				keywordFilter().search([]byte(strings.Repeat("~", lead)+word+strings.Repeat("~", trail)), func(keyword, start int) bool {
					if keyword == number {
						at = start
					}
					return true
				})
				require.Equal(t, lead, at, "%q", word)
			}
		}
	}
}

func TestChunkBoundariesDoNotMatter(t *testing.T) {
	pieces := []string{
		"plain\n", "plain\r\n", "\x1b[31mred\x1b[0m\n", "\r 10%", "\r 20%", "\n", "10:00:01 tick\n", "open",
		"[ RUN      ] A.B\n", "[       OK ] A.B (1 ms)\n", "CUDA error: out of memory\n", agentWave(1, 0x1040, "fill", "MEMORY_VIOLATION", 2),
	}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), "")
		whole, cut := scanned(text), NewScanner(epoch)
		stream := cut.Stream()
		for rest := []byte(text); len(rest) > 0; {
			n := rapid.IntRange(1, min(len(rest), 100)).Draw(t, "size")
			stream.Scan(rest[:n], second(1))
			cut.Summary()
			rest = rest[n:]
		}
		assert.Equal(t, whole.Summary().Tail, cut.Summary().Tail)
		assert.Equal(t, whole.Summary().Faults, cut.Summary().Faults)
		assert.Equal(t, testOf(whole), testOf(cut))
	})
}

func FuzzScan(f *testing.F) {
	for _, c := range faultCases {
		f.Add(c.text, uint8(7))
	}
	for _, c := range harnessCases {
		f.Add(c.text, uint8(3))
	}
	f.Add(agentWave(1, 0x1040, "fill", "MEMORY_VIOLATION", 1), uint8(200))
	f.Add("Mon Jan  5 10:00:00.5 I0105 1m30s [ 1.5] waiting |\b/\r\x1b]x", uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		s := NewScanner(epoch)
		stream, n := s.Stream(), 0
		for chunk := range slices.Chunk([]byte(text), 1+int(size)) {
			n++
			stream.Scan(chunk, second(n))
		}
		summary := s.Summary()
		assert.LessOrEqual(t, len(summary.Tail), defaultTail)
		assert.LessOrEqual(t, len(summary.Progress.News), maxMoments)
		assert.Equal(t, summary, s.Summary())
	})
}
