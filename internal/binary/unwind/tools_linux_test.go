package unwind

import (
	"debug/elf"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/module/moduletest"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

// registerNames returns readelf's name for each column.
func registerNames(machine elf.Machine) []string {
	if machine == elf.EM_X86_64 {
		return strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip")
	}
	var names []string
	for i := range 31 {
		names = append(names, fmt.Sprint("x", i))
	}
	return append(names, "sp")
}

// spell writes a row as readelf does. Columns that are not followed are copied from theirs.
func spell(r *row, names, heading, theirs []string) []string {
	cells := slices.Clone(theirs)
	if cells[0] = "exp"; r.cfa.kind == ruleRegister {
		cells[0] = fmt.Sprintf("%s%+d", names[r.cfa.reg], r.cfa.offset)
	}
	for i, name := range heading {
		reg := slices.Index(names, name)
		if name == "ra" {
			reg = r.link
		}
		if reg >= 0 {
			rule := r.regs[reg]
			cells[i] = [...]string{
				ruleUnset: "u", ruleUndefined: "u", ruleSame: "s", ruleSavedAt: "exp", ruleExpression: "vexp",
				ruleSaved: fmt.Sprintf("c%+d", rule.offset), ruleOffset: fmt.Sprintf("v%+d", rule.offset), ruleRegister: fmt.Sprint("r", rule.reg),
			}[rule.kind]
		}
	}
	return cells
}

func TestRowsMatchReadelf(t *testing.T) {
	for _, path := range append(moduletest.ExtraLibraries(),
		moduletest.Library(t, "gcc", "libc.so.6"),
		moduletest.Library(t, "g++", "libstdc++.so.6"),
		moduletest.Library(t, "aarch64-linux-gnu-gcc", "libc.so.6"),
	) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			_, m := moduletest.Load(t, path)
			names := registerNames(m.File.Machine())
			var heading []string
			var end uint64
			count := 0
			for line := range strings.Lines(testprog.Run(t, "readelf", "--debug-dump=frames-interp,no-follow-links", path)) {
				cells := slices.DeleteFunc(strings.Fields(line), func(cell string) bool { return cell[0] == '(' })
				switch {
				case len(cells) < 2:
					end = 0
				case strings.Contains(line, " FDE "):
					_, last, _ := strings.Cut(cells[len(cells)-1], "..")
					end, _ = strconv.ParseUint(last, 16, 64)
				case cells[0] == "LOC":
					heading = cells[1:]
				default:
					if addr, err := strconv.ParseUint(cells[0], 16, 64); err == nil && addr < end {
						f, ok := findFDE(m, addr)
						require.True(t, ok, line)
						if got := spell(f.rowAt(addr), names, heading, cells[1:]); !slices.Equal(cells[1:], got) {
							require.Equal(t, cells[1:], got, "at %#x", addr)
						}
						count++
					}
				}
			}
			require.Greater(t, count, 1000)
			t.Logf("%s: %d rows are equal", path, count)
		})
	}
}

func TestX86LengthsMatchObjdump(t *testing.T) {
	if host() != &amd64 {
		t.Skip("the system's libraries are not x86-64")
	}
	listing := regexp.MustCompile(`^ *[0-9a-f]+:\t([0-9a-f ]+)\t(.*)`)
	for _, path := range append(moduletest.ExtraLibraries(), moduletest.Library(t, "gcc", "ld-linux-x86-64.so.2")) {
		count := 0
		for line := range strings.Lines(testprog.Run(t, "objdump", "-d", "-j.text", "--insn-width=15", path)) {
			match := listing.FindStringSubmatch(line)
			// objdump joins fwait to the next instruction.
			if match == nil || strings.Contains(match[2], "(bad)") || strings.HasPrefix(match[1], "9b") {
				continue
			}
			code, err := hex.DecodeString(strings.ReplaceAll(match[1], " ", ""))
			require.NoError(t, err)
			require.Equal(t, len(code), decodeAMD64(append(code, make([]byte, 8)...), 0).size, line)
			count++
		}
		require.Greater(t, count, 1000)
		t.Logf("%s: %d lengths are equal", path, count)
	}
}
