//go:build linux

package main

import (
	"log"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

func (b *bench) largeLibrary() {
	const work = "a whole snapshot through librados and its DWARF"
	if exec.Command("dpkg", "-s", "librados2-dbg").Run() != nil {
		skip(work, "librados2-dbg is not installed")
		return
	}
	program, path := filepath.Join(b.dir, "rados"), filepath.Join(b.dir, "rados.json")
	run("gcc", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "bench/testdata/rados.c", "-o", program, "-ldl")
	pid, stop := start(program, filepath.Join(b.dir, "fifo"))
	defer stop()
	time.Sleep(200 * time.Millisecond)
	ours := []string{b.hangwatch, "attach", "--sample", "0", "--json", path, strconv.Itoa(pid)}
	run(ours...)

	peer := []string{"eu-addr2line", "-f", "-i", "-C", "-p", strconv.Itoa(pid)}
	for _, t := range b.load(path).Processes[0].Threads {
		for _, f := range t.Frames {
			if inCeph(f) && f.Line == 0 {
				stop()
				log.Fatalf("no line for %v in %s", f.Offset, f.Module)
			}
			if pc := (f.PC - 1).String(); !slices.Contains(peer, pc) {
				peer = append(peer, pc)
			}
		}
	}
	t := medians(3, ours, peer)
	b.ratio(work, t[0], "`eu-addr2line` on the same addresses", t[1], 1)
}

func inCeph(f report.Frame) bool {
	return strings.Contains(f.Module, "librados") || strings.Contains(f.Module, "libceph")
}
