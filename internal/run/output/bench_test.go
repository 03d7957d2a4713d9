package output

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// variedLog returns a log whose lines all differ, in the words of GPU programs.
func variedLog(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	formats := []string{
		"[ INFO ] kernel launch %d finished on stream %d in %.2f ms\n",
		"2026-01-05T10:00:00.%06dZ rank %d: allocated %.1f MiB of device memory for the next batch\n",
		"I0105 10:00:00.%06d %d trainer.cc:88] step done, loss=%.6f lr=0.0003\n",
		":3:hip_memory.cpp :%d: %d us: hipMemcpyAsync: Returned hipSuccess : duration %.0f\n",
		"node7:%d:%d [0] NCCL INFO AllReduce: opCount %.0f sendbuff 0x7f3a5c000000 count 1024 datatype 7\n",
		"    checking element %d of tile %d: error %.3e is within tolerance\n",
	}
	var log []byte
	for len(log) < size {
		log = fmt.Appendf(log, formats[random.IntN(len(formats))], random.IntN(1e6), random.IntN(64), random.Float64()*100)
	}
	return log[:size]
}

func BenchmarkScan(b *testing.B) {
	const size, chunk = 1 << 20, 64 << 10
	repeated := func(line string) []byte { return bytes.Repeat([]byte(line), size/len(line)+1)[:size] }
	for _, flood := range []struct {
		name string
		data []byte
	}{
		{"one line", repeated("[ INFO ] kernel launch 1234 finished on stream 7 in 0.25 ms\n")},
		{"varied lines", variedLog(size)},
		{"short lines", repeated("y\n")},
		{"no newline", make([]byte, size)},
		{"progress bar", repeated("\r 45%|#####     | 45/100 [00:12<00:15, 3.61it/s]")},
		{"faults", repeated("RuntimeError: CUDA error: out of memory\n")},
	} {
		b.Run(flood.name, func(b *testing.B) {
			stream := NewScanner(time.Now()).Stream()
			b.SetBytes(size)
			b.ReportAllocs()
			for b.Loop() {
				for i := 0; i < size; i += chunk {
					stream.Scan(flood.data[i:i+chunk], time.Now())
				}
			}
		})
	}
}

func BenchmarkNewScanner(b *testing.B) {
	for b.Loop() {
		s := NewScanner(time.Now())
		s.Stream()
		s.Stream()
		s.Summary()
	}
}

func BenchmarkBuildFilter(b *testing.B) {
	for b.Loop() {
		newFilter(keywords())
	}
}

func BenchmarkAgentReport(b *testing.B) {
	var text []byte
	for id := range 250 { // 65,000 lines
		text = append(text, agentWave(id, 0x1040+id%5*8, "fill", "MEMORY_VIOLATION", 245)...)
	}
	b.ReportAllocs()
	for b.Loop() {
		flooded(text).Summary()
	}
}
