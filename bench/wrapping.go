//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

func (b *bench) startUp() {
	t := medians(400, []string{b.hangwatch, "--", "true"}, []string{"timeout", "300", "true"})
	b.ratio("wrapping `true`", t[0], "GNU timeout", t[1], 2.2)
}

// write makes a file of the lines that line returns, until it has that many bytes.
func (b *bench) write(name string, size int, line func(n int) string) string {
	file, err := os.Create(filepath.Join(b.dir, name))
	check(err)
	w := bufio.NewWriter(file)
	for n, written := 0, 0; written < size; n++ {
		count, _ := w.WriteString(line(n))
		written += count
	}
	check(w.Flush())
	check(file.Close())
	return file.Name()
}

func (b *bench) relay() {
	varied := b.write("varied.log", 32<<20, func(n int) string {
		return fmt.Sprintf("2026-01-05 10:%02d:%02d.%03d [INFO] step %d: kernel %x finished on stream %d, loss %.4f\n", n/60000%60, n/1000%60, n%1000, n, n*7919, n%8, 1/float64(n+1))
	})
	for _, source := range [][2]string{
		{"relaying 512 MiB of one log line", "yes step finished on stream 3 of device 0 in 12 ms | head -c 512M"},
		{"the same of varied lines", "cat" + strings.Repeat(" "+varied, 17) + " | head -c 512M"},
		{"the same, straight from the page cache", "cat" + strings.Repeat(" "+varied, 16)},
	} {
		t := medians(7, []string{"sh", "-c", fmt.Sprintf("%s -- sh -c '%s' | cat >/dev/null", b.hangwatch, source[1])},
			[]string{"sh", "-c", source[1] + " | cat | cat >/dev/null"})
		b.ratio(source[0], t[0], "one more `cat`", t[1], 1.6)
	}
}

func (b *bench) memory() {
	json := filepath.Join(b.dir, "report.json")
	b.row("2 GiB of output in one line", "", "", b.resident(b.hangwatch, "--json", json, "--", "head", "-c", "2G", "/dev/zero"), 32, " MiB")
	const linesPerWave = 260
	agent := b.write("agent.log", 250*linesPerWave*40, func(n int) string {
		if n%linesPerWave == 0 {
			return fmt.Sprintf("wave_%d: pc=%#x (stopped, reason: MEMORY_VIOLATION)\n", n/linesPerWave+1, 0x7f0000002000+n%7*8)
		}
		return fmt.Sprintf("%14s: [0] %08x [1] %05x\n", "v"+strconv.Itoa(n%linesPerWave), n, n)
	})
	b.row("a debug agent's report of 65,000 lines", "", "", b.resident(b.hangwatch, "--json", json, "--", "cat", agent), 32, " MiB")
}

// start runs a command that prints a line when it is ready. stop ends it.
func start(argv ...string) (pid int, stop func()) {
	cmd := exec.Command(argv[0], argv[1:]...)
	out, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	check(err)
	return cmd.Process.Pid, func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
}

func (b *bench) watching() {
	const length = 21 * time.Second // four polls, of which the first reads everything
	pid, stop := start(b.hangwatch, "--", b.pool, "1000")
	defer stop()
	time.Sleep(length)
	var used time.Duration
	tids, _ := procfile.Numbers(procfile.Dir(pid)+"/task", 1000)
	for _, tid := range tids {
		text, _ := procfile.Read(procfile.TaskDir(pid, tid) + "/schedstat")
		account, _ := procfile.ParseSchedstat(text)
		used += account.CPU
	}
	b.row("watching 1,000 idle threads", milliseconds(used)+" of CPU in 21 s", "", 100*float64(used)/float64(length), 1, "% of a core")
}

// reportDelay times the first line of the report from the limit.
func (b *bench) reportDelay() {
	const limit = time.Second
	delay := func(program ...string) time.Duration {
		var delays []time.Duration
		for range 5 {
			cmd := exec.Command(b.hangwatch, append([]string{"--timeout", limit.String(), "--"}, program...)...)
			stderr, err := cmd.StderrPipe()
			check(err)
			began := time.Now()
			check(cmd.Start())
			_, err = bufio.NewReader(stderr).ReadString('\n')
			check(err)
			delays = append(delays, time.Since(began)-limit)
			_ = cmd.Wait()
		}
		return median(delays)
	}
	asleep, spinning := delay(b.pool, "9"), delay(b.pool, "9", "spin")
	b.row("from the limit to the report, 10 sleeping threads", "", "", asleep.Seconds(), 0.3, " s")
	b.row("the same with one spinning, so with the burst of samples", "", "", spinning.Seconds(), 0.3, " s")
}

func (b *bench) expectedCrashes() {
	aborts := b.build("aborts")
	t := medians(5, []string{b.hangwatch, "--", aborts}, []string{aborts})
	b.ratio("300 children that abort on purpose", t[0], "unwrapped", t[1], 10)
}

// cancelDelay times the first line of the report from a TERM, which a CI system follows with a KILL.
func (b *bench) cancelDelay() {
	deep := b.build("deep")
	var delays []time.Duration
	for range 5 {
		cmd := exec.Command(b.hangwatch, "--json", deep+".json", "--html", deep+".html", "--", deep)
		stderr, err := cmd.StderrPipe()
		check(err)
		check(cmd.Start())
		lines := bufio.NewReader(stderr)
		_, err = lines.ReadString('\n')
		check(err)
		began := time.Now()
		check(cmd.Process.Signal(syscall.SIGTERM))
		_, err = lines.ReadString('\n')
		check(err)
		delays = append(delays, time.Since(began))
		_, _ = io.Copy(io.Discard, lines)
		_ = cmd.Wait()
	}
	b.row("from TERM to the first screen, 500 threads of up to 1,000 frames", "", "", median(delays).Seconds(), 1, " s")
}

func (b *bench) plugin() {
	const work = "the pytest plugin, for each passing test"
	cmd := exec.Command("/usr/bin/python3", "-B", "python/benchmark.py")
	cmd.Env = append(os.Environ(), "HANGWATCH_BIN="+b.hangwatch)
	out, err := cmd.Output()
	var bare, watched float64
	if _, unread := fmt.Sscanf(string(out), "a passing test: %f ms bare, %f ms watched", &bare, &watched); unread != nil {
		skip(work, fmt.Sprintf("python/benchmark.py needs pytest (%v)", err))
		return
	}
	b.row(work, fmt.Sprintf("%.2f ms", watched), fmt.Sprintf("without it, %.2f ms", bare), watched-bare, 1, " ms more")
}
