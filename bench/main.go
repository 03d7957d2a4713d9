//go:build linux

// Bench measures hangwatch beside its peers, in turns in one run, and prints the
// table of docs/performance.md. Run it from the project's root:
//
//	go run ./bench [NAME...]
//
// It needs g++, gdb, elfutils and GNU time; librados2-dbg and python3-pytest add a row each,
// and so does HANGWATCH_TEST_JOBS, if it names a prefix with PyTorch and py-spy.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// A bench holds what the measurements share.
type bench struct {
	dir, hangwatch, pool string
}

func main() {
	log.SetFlags(0)
	dir, err := os.MkdirTemp("", "hangwatch-bench-")
	check(err)
	b := &bench{dir: dir, hangwatch: filepath.Join(dir, "hangwatch")}
	check(os.Setenv("DEBUGINFOD_URLS", ""))
	run("env", "CGO_ENABLED=0", "go", "build", "-o", b.hangwatch, "./cmd/hangwatch")
	b.pool = b.build("pool")

	fmt.Println("| work | hangwatch | compared with | result | bar |\n|---|---|---|---|---|")
	for _, m := range []struct {
		name    string
		measure func()
	}{
		{"start", b.startUp}, {"relay", b.relay}, {"memory", b.memory}, {"snapshot", b.snapshots}, {"dwarf", b.largeLibrary},
		{"torch", b.pytorch}, {"crashes", b.expectedCrashes}, {"cancel", b.cancelDelay},
		{"watch", b.watching}, {"report", b.reportDelay}, {"kmsg", b.kernelLog}, {"merge", b.merge}, {"pytest", b.plugin},
	} {
		if len(os.Args) == 1 || slices.Contains(os.Args[1:], m.name) {
			m.measure()
		}
	}
	check(os.RemoveAll(dir))
}

func (b *bench) build(name string) string {
	exe := filepath.Join(b.dir, name)
	run("g++", "-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror", "bench/testdata/"+name+".cpp", "-o", exe)
	return exe
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// run times a command that must succeed, or end at its limit.
func run(argv ...string) time.Duration {
	cmd := exec.Command(argv[0], argv[1:]...)
	start := time.Now()
	err := cmd.Run()
	if err != nil && cmd.ProcessState.ExitCode() != 124 && argv[0] != "eu-addr2line" { // which fails for any address without a line
		log.Fatalf("%q: %v", argv, err)
	}
	return time.Since(start)
}

// resident returns a command's peak memory in MiB. A child starts out with its parent's
// peak, so it is measured under a small parent.
func (b *bench) resident(argv ...string) float64 {
	path := filepath.Join(b.dir, "resident")
	run(append([]string{"time", "-q", "-f", "%M", "-o", path}, argv...)...)
	text, err := os.ReadFile(path)
	check(err)
	var kibibytes float64
	_, err = fmt.Sscan(string(text), &kibibytes)
	check(err)
	return kibibytes / 1024
}

// medians runs the commands in turns.
func medians(rounds int, commands ...[]string) []time.Duration {
	times := make([][]time.Duration, len(commands))
	for range rounds {
		for i, argv := range commands {
			times[i] = append(times[i], run(argv...))
		}
	}
	var result []time.Duration
	for _, t := range times {
		result = append(result, median(t))
	}
	return result
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

func milliseconds(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.3g ms", d.Seconds()*1000)
}

func (b *bench) ratio(work string, ours time.Duration, peer string, theirs time.Duration, bar float64) {
	b.row(work, milliseconds(ours), peer+", "+milliseconds(theirs), float64(ours)/float64(theirs), bar, "x")
}

func (b *bench) row(work, ours, peer string, result, bar float64, unit string) {
	verdict := ""
	if result > bar {
		verdict = " (missed)"
	}
	fmt.Printf("| %s | %s | %s | %.3g%s | %g%s%s |\n", work, ours, peer, result, unit, bar, unit, verdict)
}

func skip(work, reason string) { fmt.Printf("| %s | | | not measured: %s | |\n", work, reason) }
