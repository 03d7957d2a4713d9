package output

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

// agentWave composes what the debug agent prints for a wave in the function "callee".
// Without a kernel the header is the old one, and without a reason the wave is running.
func agentWave(id, pc int, kernel, reason string, registers int) string {
	entry, state := "", "(running)"
	if kernel != "" {
		entry = " (kernel_code_entry=0x1000 <" + kernel + ">, kernargs=0x9000)"
	}
	if reason != "" {
		state = "(stopped, reason: " + reason + ")"
	}
	return fmt.Sprintf("%s\nwave_%d: pc=%#x%s %s\n\nvector registers:\n%s\nDisassembly for function callee:\n"+
		"    code object: file:///app#offset=8192&size=512\n    loaded at: [0x1000-0x2000]\n/src/a.hip:\n9\t  out[i] = 1;\n"+
		"    %#x <+4>:    s_waitcnt vmcnt(0)\n => %#x <+8>:    flat_load_dword v%d, v[2:3]\n\nEnd of disassembly.\n",
		strings.Repeat("-", 56), id, pc, entry, state, strings.Repeat("            v1: [0] 0000002a [1] 0000002b\n", registers), pc-4, pc, pc&0xf)
}

func TestAgentReportFoldsIntoOneFault(t *testing.T) {
	const templated = "void fill<std::pair<int, float> >(float*) [clone .kd]"
	for header, kernel := range map[string]string{"": "callee", templated: templated} {
		for _, prefix := range []string{"", "2026-01-05T10:00:00Z [2] "} {
			var text strings.Builder
			for id := range 250 {
				text.WriteString(agentWave(id, 0x1040+id/200*8, header, "MEMORY_VIOLATION|TRAP", 10))
			}
			text.WriteString(agentWave(999, 0x1800, "bystander", "", 1) + rocrFault + "\nHIP error: an illegal memory access was encountered")
			summary := flooded([]byte(prefix + strings.ReplaceAll(text.String(), "\n", "\r\n"+prefix))).Summary()

			assert.Equal(t, []report.Fault{{Class: memoryFault, Detail: "memory access fault", Message: prefix + rocrFault, Count: 1, At: 1, Kernel: kernel, Waves: report.Waves{
				WaveCount:    250,
				Reasons:      map[string]int{"MEMORY_VIOLATION": 250, "TRAP": 250},
				StopPCs:      map[report.Address]int{0x1040: 200, 0x1048: 50},
				Instructions: map[report.Address]string{0x1040: "flat_load_dword v0, v[2:3]", 0x1048: "flat_load_dword v8, v[2:3]"},
			}}}, summary.Faults)
			require.Len(t, summary.Kernels, 1)
			assert.Equal(t, "bystander", summary.Kernels[0].Name)
			assert.True(t, summary.AgentSpoke)
			assert.Empty(t, summary.Gaps)
		}
	}
}

func TestAgentReportWithoutTheRuntimesLine(t *testing.T) {
	faults := scanned(agentWave(1, 0x1040, "fill", "ASSERT_TRAP", 1)).Summary().Faults
	require.Len(t, faults, 1)
	assert.Contains(t, faults[0].Message, "ASSERT_TRAP")
	assert.Equal(t, "fill", faults[0].Kernel)
}

func TestFirstAgentVersion(t *testing.T) {
	faults := scanned("[rocr debug agent]:\nMemory access fault at GPU Node: 1\n\n12 wavefront(s) found in @PC: 0x00007F00AB001040\n").Summary().Faults
	require.Len(t, faults, 1)
	assert.Equal(t, map[report.Address]int{0x7f00ab001040: 12}, faults[0].StopPCs)
}

func TestRunningWavesAreNoFault(t *testing.T) {
	summary := scanned(agentWave(1, 0x1040, "spin", "", 1), agentWave(2, 0x1040, "spin", "", 1), agentWave(3, 0x1100, "", "", 1)).Summary()
	assert.Empty(t, summary.Faults)
	require.Len(t, summary.Kernels, 2)
	assert.Equal(t, report.Kernel{Name: "spin", SeenBy: "debug agent", Waves: report.Waves{
		WaveCount: 2, Reasons: map[string]int{}, StopPCs: map[report.Address]int{0x1040: 2},
		Instructions: map[report.Address]string{0x1040: "flat_load_dword v0, v[2:3]"},
	}}, summary.Kernels[0])
	assert.Equal(t, "callee", summary.Kernels[1].Name)
}

func TestAgentOutputThatIsNotUnderstood(t *testing.T) {
	for _, text := range []string{
		"wave_1: pc=0x1040 [halted because of something new]\n",
		"wave 1 at 0x1040\n\nscalar registers:\n",
		`Tool lib "librocm-debug-agent.so.2" failed to load.` + "\n",
	} {
		summary := scanned(text).Summary()
		assert.Empty(t, summary.Faults)
		require.Len(t, summary.Gaps, 1, text)
		assert.Equal(t, "debug_agent", summary.Gaps[0].Source)
	}
	for _, text := range []string{"wave_1: pc=0x10", "HSA_TOOLS_LIB=librocm-debug-agent.so.2\n", "Disassembly:\n"} {
		assert.Empty(t, scanned(text).Summary().Gaps, text)
	}
}

func TestAgentReportIsBounded(t *testing.T) {
	var text strings.Builder
	for id := range 2500 {
		text.WriteString(agentWave(id, 0x1000+8*id, fmt.Sprint("k", id), "MEMORY_VIOLATION", 0))
	}
	s := flooded([]byte(text.String()))
	fault := s.Summary().Faults[0]
	assert.Equal(t, 2500, fault.WaveCount)
	assert.Len(t, fault.StopPCs, maxStopPCs)
	assert.LessOrEqual(t, len(s.faults.agent.waves), 2*maxSites+2)
}
