package module

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sampleMaps = "55d0a000-55d0b000 r-xp 00002000 fd:01 1234                       /opt/my  tests/a b (deleted)\r\n" +
	"not a mapping\n\n" +
	"7f000000-7f001000 rw-p 00000000 00:00 0 \n" +
	"ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0                  [vsyscall]"

func TestParseMaps(t *testing.T) {
	assert.Equal(t, []Mapping{
		{Start: 0x55d0a000, End: 0x55d0b000, Offset: 0x2000, Perms: "r-xp", Dev: "fd:01", Inode: 1234, Path: "/opt/my  tests/a b", Deleted: true},
		{Start: 0x7f000000, End: 0x7f001000, Perms: "rw-p", Dev: "00:00"},
		{Start: 0xffffffffff600000, End: 0xffffffffff601000, Perms: "--xp", Dev: "00:00", Path: "[vsyscall]"},
	}, ParseMaps([]byte(sampleMaps)))
}

func FuzzParseMaps(f *testing.F) {
	f.Add([]byte(sampleMaps))
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, m := range ParseMaps(text) {
			require.Less(t, m.Start, m.End)
			require.NotContains(t, m.Path, "\n")
		}
	})
}

func TestDemangle(t *testing.T) {
	for symbol, want := range map[string]string{
		"_ZN6device7ProgramIiE9awaitLoadEv":                     "device::Program<int>::awaitLoad",
		"_Z4waitIdET_S0_.cold":                                  "wait<double>",
		"_ZN12_GLOBAL__N_14spinEi.constprop.0":                  "(anonymous namespace)::spin",
		"_ZN3std6thread4park17h0123456789abcdefE":               "std::thread::park",
		"_ZN3std6thread4park17h0123456789abcdefE.llvm.12345678": "std::thread::park",
		"_RNvCs1234_7mycrate4wait":                              "mycrate::wait",
		"_Z4nameB5cxx11v":                                       "name",
		"drain.isra.0.cold":                                     "drain",
		"__GI___poll":                                           "__poll",
		"main._omp_fn.0":                                        "main._omp_fn.0",
		"_Znonsense":                                            "_Znonsense",
		"":                                                      "",
	} {
		assert.Equal(t, want, Demangle(symbol), symbol)
	}
}
