//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/deliver/publish"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/run/watch"
)

// flags is a flag set with the report flags, which every subcommand takes.
type flags struct {
	*flag.FlagSet
	publisher publish.Publisher
}

// newFlags returns the flags of a command that prints its text on textOutput.
func newFlags(textOutput *os.File) *flags {
	f := &flags{FlagSet: flag.NewFlagSet("hangwatch", flag.ContinueOnError)}
	f.SetOutput(io.Discard)
	f.Usage = func() {}
	f.StringVar(&f.publisher.JSON, "json", "", "")
	f.StringVar(&f.publisher.JUnit, "junit", "", "")
	f.StringVar(&f.publisher.HTML, "html", "", "")
	f.BoolVar(&f.publisher.Embed, "embed", false, "")
	f.publisher.Color = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && relay.IsTerminal(textOutput)
	return f
}

// evidence adds the flags that a run and attach share.
func (f *flags) evidence(e *watch.Evidence) {
	f.StringVar(&e.Capture, "capture", "", "")
	f.StringVar(&e.KernelLog, "kmsg", "", "")
	f.StringVar(&e.GPU.Sysfs, "sysfs", "", "")
	f.BoolVar(&e.GPU.Debugger, "gpu-debugger", false, "")
	f.StringVar(&e.OnHang, "on-hang", "", "")
	f.BoolVar(&e.Locals, "locals", false, "")
	f.Func("mine", "", func(dir string) error {
		path, err := filepath.Abs(dir)
		e.Mine = append(e.Mine, path)
		return err
	})
}

// parse stops at the first word that is no flag.
func (f *flags) parse(args []string) error {
	err := f.Parse(args)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return err
	}
	// Package flag writes one dash, and the help two.
	twoDashes := strings.NewReplacer("flag provided but not defined: -", "unknown flag --", "for flag -", "for --", "argument: -", "argument: --")
	return usageError(twoDashes.Replace(err.Error()))
}

// operands parses a subcommand's arguments, where flags may also follow, and checks the report paths.
func (f *flags) operands(args []string) (operands []string, err error) {
	for len(args) > 0 {
		if err := f.parse(args); err != nil {
			return nil, err
		}
		rest := f.Args()
		used := len(args) - len(rest)
		afterDashes := used > 0 && args[used-1] == "--"
		if len(rest) == 0 || afterDashes {
			operands = append(operands, rest...)
			break
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
	return operands, f.publisher.Check(nil)
}

func usageError(text string) error { return errors.New(text + " (see hangwatch --help)") }

func (f *flags) given(name string) (given bool) {
	f.Visit(func(set *flag.Flag) { given = given || set.Name == name })
	return given
}

func (f *flags) duration(d *time.Duration, name string) {
	f.Func(name, "", func(text string) (err error) {
		*d, err = parseDuration(text)
		return err
	})
}

// parseDuration takes GNU timeout's spelling and Go's.
func parseDuration(text string) (time.Duration, error) {
	const century = 100 * 365 * 24 * time.Hour
	number, unit := text, time.Second
	if i := strings.IndexAny(text, "smhd"); i >= 0 && i == len(text)-1 {
		number, unit = text[:i], map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}[text[i]]
	}
	count, err := strconv.ParseFloat(number, 64)
	if err != nil {
		var d time.Duration
		d, err = time.ParseDuration(text)
		count, unit = float64(d), 1
	}
	switch {
	case err != nil || math.IsNaN(count):
		return 0, errors.New("not a duration such as 90, 1.5m or 300ms")
	case count < 0:
		return 0, errors.New("a duration cannot be negative")
	case count == 0:
		return 0, nil
	}
	return time.Duration(min(max(math.Round(count*float64(unit)), 1), float64(century))), nil
}

func parseSignal(text string) (unix.Signal, error) {
	const last = 64
	if n, err := strconv.Atoi(text); err == nil && n >= 1 && n <= last {
		return unix.Signal(n), nil
	}
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, errors.New("not a signal such as TERM, SIGINT or 9")
}

// checkPaths refuses what can only be a mistake. A kernel log that is missing on some runners is a gap.
func checkPaths(kernelLog, sysfs string) error {
	if _, err := os.Stat(sysfs); sysfs != "" && err != nil {
		return fmt.Errorf("--sysfs: %w", err)
	}
	if info, err := os.Stat(kernelLog); err == nil && info.IsDir() {
		return fmt.Errorf("--kmsg: %s is a directory", kernelLog)
	}
	return nil
}
