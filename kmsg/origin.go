package kmsg

import (
	"regexp"
	"strings"
	"sync"
)

// An origin is the part of the kernel that a message comes from.
type origin int

const (
	fromElsewhere origin = iota
	fromAMD
	fromNVIDIA
	fromCore
)

// openings are how the messages of interest begin. Finding one tells where a
// message starts whatever put a time, a host or a level before it.
var openings = [...]struct {
	text   string
	origin origin
	// address says that a PCI address must follow.
	address bool
}{
	{"amdgpu ", fromAMD, true},
	{"amdgpu: ", fromAMD, false},
	{"[drm", fromAMD, false},
	{"kfd kfd: ", fromAMD, false},
	{"kfd: ", fromAMD, false},
	{"amdkfd: ", fromAMD, false},
	{"kfd2kgd: ", fromAMD, false},
	{"NVRM: ", fromNVIDIA, false},
	{"nvidia ", fromNVIDIA, true},
	{"nvidia-nvswitch", fromNVIDIA, false},
	{"nvidia-uvm: ", fromNVIDIA, false},
	{"nvidia-modeset: ", fromNVIDIA, false},
	{"uvm encountered ", fromNVIDIA, false},
	{"BUG: ", fromCore, false},
	{"Oops: ", fromCore, false},
	{"kernel BUG at ", fromCore, false},
	{"Unable to handle kernel ", fromCore, false},
	{"general protection fault,", fromCore, false},
	{"general protection fault: ", fromCore, false},
	{"divide error: ", fromCore, false},
	{"invalid opcode: ", fromCore, false},
	{"Watchdog detected hard LOCKUP", fromCore, false},
	{"INFO: rcu_", fromCore, false},
	{"WARNING: CPU: ", fromCore, false},
	{"---[ end trace", fromCore, false},
	{"INFO: task ", fromCore, false},
	{"Memory cgroup out of memory", fromCore, false},
	{"Out of memory", fromCore, false},
	{"Killed process ", fromCore, false},
	{"oom-kill:", fromCore, false},
	{"oom_reaper: ", fromCore, false},
	{invokedOOM, fromCore, false},
	{"Linux version ", fromCore, false},
	{"-- Boot ", fromCore, false},
	{"-- Reboot --", fromCore, false},
}

const invokedOOM = "invoked oom-killer"

// findMessage returns the kernel's message in a line, if it is one of interest.
func findMessage(line string) (string, origin) {
	start, from := findOpening(line)
	if from == fromElsewhere {
		return "", fromElsewhere
	}
	if strings.HasPrefix(line[start:], invokedOOM) {
		start = taskNameStart(line[:start])
	}
	if isForeign(line[:start], line[start:]) {
		return "", fromElsewhere
	}
	return strings.TrimSpace(line[start:]), from
}

// openingPairs marks the first two bytes of each opening, so that most places in a line cost one look.
var openingPairs = sync.OnceValue(func() *[256][256]bool {
	var pairs [256][256]bool
	for _, o := range &openings {
		pairs[o.text[0]][o.text[1]] = true
	}
	return &pairs
})

func findOpening(line string) (int, origin) {
	pairs := openingPairs()
	for i := range len(line) - 1 {
		if !pairs[line[i]][line[i+1]] {
			continue
		}
		// NVIDIA's driver does not always end the text before an Xid.
		if inWord := i > 0 && isWordByte(line[i-1]); inWord && !strings.HasPrefix(line[i:], xidOpening) {
			continue
		}
		for j := range openings {
			o := &openings[j]
			rest, ok := strings.CutPrefix(line[i:], o.text)
			if ok && o.address {
				ok = addressLength(rest) > 0
			}
			if ok {
				return i, o.origin
			}
		}
	}
	return 0, fromElsewhere
}

// taskNameStart finds the name at the end of text. It may hold spaces, and has 15 bytes at most.
func taskNameStart(text string) int {
	text = strings.TrimSuffix(text, " ")
	start := 0
	for _, end := range [...]string{"] ", ": ", ">"} {
		if i := strings.LastIndex(text, end); i >= 0 {
			start = max(start, i+len(end))
		}
	}
	if len(text)-start > 15 {
		return strings.LastIndexByte(text, ' ') + 1
	}
	return start
}

// otherProgram matches the "TIME HOST PROGRAM[PID]: " of a syslog line.
var otherProgram = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\d\d:\d\d:\d\d\S* [\w.-]+ [A-Za-z][\w./@-]*(\[\d+\])?: |\] [\w.-]+ [\w./@-]+\[\d+\]: `)
})

// isForeign reports whether a message only looks like one of interest: a shell
// command or a program's log quotes it, or another graphics driver printed it.
func isForeign(prefix, message string) bool {
	if strings.HasPrefix(message, "[drm") {
		if findAddress(prefix) != "" {
			return true
		}
		for _, other := range [...]string{"i915", "[xe]", "nvidia", "nouveau", "[msm]", "vmwgfx", "virtio", "GuC", "HuC", "DMC "} {
			if strings.Contains(message, other) {
				return true
			}
		}
	}
	if strings.Contains(prefix, "grep ") || strings.Contains(prefix, "echo ") {
		return true
	}
	return strings.Contains(prefix, ": ") && !strings.Contains(prefix, "kernel: ") && otherProgram().MatchString(prefix)
}

// findAddress returns the first PCI address in text, as sysfs spells it.
func findAddress(text string) string {
	for colon := 4; colon < len(text); colon++ {
		if text[colon] != ':' {
			continue
		}
		if n := addressLength(text[colon-4:]); n > 0 {
			address := strings.ToLower(text[colon-4:][:n])
			if n == len("0000:00:00") {
				address += ".0" // an Xid leaves out the function, which is 0 for a GPU
			}
			return address
		}
	}
	return ""
}

// addressLength returns the length of the PCI address that text starts with, or 0.
func addressLength(text string) int {
	for _, form := range [...]string{"xxxx:xx:xx.x", "xxxx:xx:xx)", "xxxx:xx:xx GPU-I"} {
		if fits(text, form) {
			return strings.LastIndexByte(form, 'x') + 1
		}
	}
	return 0
}

func fits(text, form string) bool {
	if len(text) < len(form) {
		return false
	}
	for i := range len(form) {
		isDigit := form[i] == 'x' && isHex(text[i])
		if isLiteral := form[i] != 'x' && form[i] == text[i]; !isDigit && !isLiteral {
			return false
		}
	}
	return true
}
