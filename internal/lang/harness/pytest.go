package harness

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// currentTest is the variable that pytest sets, as "NODEID (PHASE)", for just this use.
const currentTest = "PYTEST_CURRENT_TEST="

// pytestTests reads libc's environment, as /proc shows only the one from the start.
func pytestTests(space *module.Space, mem *memory.Cache, argv, inherited []string) (tests []Test, isHarness bool) {
	const maxVariables = 1 << 13
	isHarness = slices.ContainsFunc(argv, module.Named("pytest", "py.test"))
	variable, found := symbol(space, "__environ", module.Named("libc.", "libc-2.", "ld-musl-"))
	if !found {
		return nil, false
	}
	list := word(mem, variable)
	for i := range uint64(maxVariables) {
		addr := word(mem, list+8*i)
		if addr == 0 {
			break
		}
		if start, err := mem.Bytes(addr, len(currentTest)); err != nil || string(start) != currentTest {
			continue
		}
		entry, _ := mem.CString(addr, maxName)
		// What a test starts inherits the variable, and may outlive that test.
		if entry == "" || slices.ContainsFunc(inherited, func(old string) bool { return strings.HasPrefix(old, entry) }) {
			break
		}
		name := entry[len(currentTest):]
		for _, phase := range []string{" (setup)", " (call)", " (teardown)"} {
			name = strings.TrimSuffix(name, phase)
		}
		return []Test{{Name: name}}, true
	}
	return nil, isHarness
}
