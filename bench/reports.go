//go:build linux

package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

func (b *bench) load(path string) *report.Report {
	file, err := os.Open(path)
	check(err)
	defer file.Close()
	r, err := report.ReadJSON(file)
	check(err)
	return r
}

// snapshot starts a pool, and returns the command that takes its snapshot, once that is seen to hold every stack.
func (b *bench) snapshot(threads int) (argv []string, pid string, stop func()) {
	number, stop := start(b.pool, strconv.Itoa(threads))
	time.Sleep(200 * time.Millisecond)
	path := filepath.Join(b.dir, "snapshot.json")
	argv = []string{b.hangwatch, "attach", "--sample", "0", "--json", path, strconv.Itoa(number)}
	run(argv...)
	for _, t := range b.load(path).Processes[0].Threads {
		if !slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Function == "wait_for_work" && f.Line != 0 }) {
			stop()
			log.Fatalf("tid %d has no stack", t.TID)
		}
	}
	return argv, strconv.Itoa(number), stop
}

func (b *bench) snapshots() {
	for _, c := range []struct {
		work    string
		threads int
		bar     float64
	}{{"snapshot with source lines, 8 threads", 8, 0.3}, {"the same, 1,000 threads", 1000, 0.1}} {
		argv, pid, stop := b.snapshot(c.threads)
		t := medians(9, argv, []string{"eu-stack", "-s", "-i", "-p", pid}, []string{"gdb", "-nx", "-batch", "-p", pid, "-ex", "thread apply all bt"})
		stop()
		if t[1] < t[2] {
			b.ratio(c.work, t[0], "`eu-stack -s -i`", t[1], c.bar)
		} else {
			b.ratio(c.work, t[0], "gdb", t[2], c.bar)
		}
	}
	usual, _, stopUsual := b.snapshot(1000)
	defer stopUsual()
	large, _, stopLarge := b.snapshot(10000)
	defer stopLarge()
	t := medians(5, large, usual)
	b.ratio("the same, 10,000 threads", t[0], "1,000 threads", t[1], 11)
	b.row("its memory", "", "", b.resident(large...), 200, " MiB")
}

// pytorch takes the snapshot of a process that is stuck in saving a checkpoint.
func (b *bench) pytorch() {
	const work = "snapshot of a PyTorch process"
	bin := filepath.Join(os.Getenv("HANGWATCH_TEST_JOBS"), "bin")
	if _, err := os.Stat(bin + "/py-spy"); err != nil {
		skip(work, "HANGWATCH_TEST_JOBS names no prefix with py-spy")
		return
	}
	fifo := filepath.Join(b.dir, "checkpoint")
	check(syscall.Mkfifo(fifo, 0o600))
	number, stop := start(bin+"/python", "-uc", "import sys, torch; print(); torch.save(torch.ones(3), sys.argv[1])", fifo)
	defer stop()
	time.Sleep(500 * time.Millisecond)
	pid := strconv.Itoa(number)
	t := medians(7, []string{b.hangwatch, "attach", "--sample", "0", "--json", fifo + ".json", pid}, []string{bin + "/py-spy", "dump", "--native", "--pid", pid})
	b.ratio(work, t[0], "`py-spy dump --native`", t[1], 0.15)
}

func (b *bench) kernelLog() {
	line := func(n int) string {
		if n%10 == 0 {
			return fmt.Sprintf("[%6d.000100] amdgpu 0000:03:00.0: amdgpu: RAS: optional ras ta ucode is not available\n", n)
		}
		if n%1000 == 1 {
			return fmt.Sprintf("[%6d.000100] INFO: task job:%d blocked for more than 120 seconds.\n", n, n)
		}
		return fmt.Sprintf("[%6d.000100] audit: type=1400 audit(%d.123:%d): operation=\"open\" name=\"/data/%d\"\n", n, n, n, n)
	}
	small, large := []string{b.hangwatch, "kmsg", b.write("10.log", 10e6, line)}, []string{b.hangwatch, "kmsg", b.write("100.log", 100e6, line)}
	t := medians(5, large, small)
	b.ratio("`kmsg` on a 100 MB log", t[0], "10 MB", t[1], 11)
	b.row("its memory", "", "", b.resident(large...), 32, " MiB")
}

func (b *bench) merge() {
	path := filepath.Join(b.dir, "rank.json")
	run(b.hangwatch, "--timeout", "300ms", "--json", path, "--", b.pool, "3")
	r := b.load(path)
	var paths []string
	for rank := range 10000 {
		r.Rank, paths = &rank, append(paths, filepath.Join(b.dir, strconv.Itoa(rank)))
		file, err := os.Create(paths[rank])
		check(err)
		check(r.WriteJSON(file))
		check(file.Close())
	}
	all := append([]string{b.hangwatch, "show"}, paths...)
	t := medians(5, all, all[:2+1000])
	b.ratio("`show` on 10,000 ranks' reports", t[0], "1,000 ranks", t[1], 11)
	b.row("its memory", "", "", b.resident(all...), 512, " MiB")
}
