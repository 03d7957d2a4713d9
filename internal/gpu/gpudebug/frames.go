//go:build linux

package gpudebug

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

const maxFrames = 32

// backtrace is the command for one stack.
const backtrace = "bt 32"

func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	numberedFrame = lazy(`^#(\d+) +(.*)`)
	// cuda-gdb adds " in SYMBOL inlined from FILE:LINE" to a place.
	framePlace = lazy(`\) (?:at (.+?):(\d+)(?: in .*)?|from (.+))$`)
	launchSize = lazy(`<<<[(),\d ]*>>>`)
)

// parseNumbered reads a line of a backtrace.
func parseNumbered(line string) (number int, f report.Frame, ok bool) {
	m := numberedFrame().FindStringSubmatch(line)
	if m == nil {
		return 0, f, false
	}
	number, err := strconv.Atoi(m[1])
	return number, parseFrame(m[2]), err == nil
}

// parseFrame reads gdb's "[0xPC in ]FUNCTION (ARGS)[ at FILE:LINE| from LIBRARY]".
func parseFrame(text string) (f report.Frame) {
	text = strings.TrimSpace(text)
	if pc, rest, ok := strings.Cut(text, " in "); ok && strings.HasPrefix(pc, "0x") {
		f.PC, text = address(pc), rest
	}
	if m := framePlace().FindStringSubmatch(text); m != nil {
		f.File, f.Module = m[1], m[3]
		f.Line, _ = strconv.Atoi(m[2])
		text = text[:len(text)-len(m[0])+1]
	}
	// cuda-gdb names a kernel's own copy of a function "FUNCTION [clone KERNEL]".
	if f.Function, _, _ = strings.Cut(functionName(text), " [clone "); f.Function == "??" {
		f.Function = ""
	}
	return f
}

// functionName drops the arguments, and a kernel's launch size, from a call.
func functionName(call string) string {
	call = strings.TrimSpace(call)
	if strings.HasSuffix(call, ")") {
		depth := 0
		for i := len(call) - 1; i > 0; i-- {
			switch call[i] {
			case ')':
				depth++
			case '(':
				depth--
			}
			if depth == 0 {
				call = call[:i]
				break
			}
		}
	}
	return strings.TrimSpace(launchSize().ReplaceAllString(call, ""))
}

func address(text string) report.Address {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 64)
	if err != nil {
		return 0
	}
	return report.Address(n)
}
