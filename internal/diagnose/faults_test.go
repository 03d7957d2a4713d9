package diagnose

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func TestFaultsInTheOutputExplainAnExit(t *testing.T) {
	type verdict struct {
		kind    report.Kind
		blame   report.Blame
		summary string
	}
	memory, timeout := report.Fault{Class: "gpu-memory-fault"}, report.Fault{Class: "collective-timeout"}
	for want, faults := range map[verdict][]report.Fault{
		{report.GPUFault, report.BlameProgram, "an assertion failed on the GPU in pick (Pick.cu:8): i < n"}: {
			{Class: "gpu-exception"}, {Class: "gpu-assert", Kernel: "pick", Detail: "i < n", Message: "/src/Pick.cu:8: pick: block: [0,0,0]"},
		},
		{report.GPUFault, report.BlameProgram, "the GPU stopped at an illegal instruction in kernel fill"}: {
			{Class: "gpu-exception", Kernel: "_Z4fillPf", Detail: "hsa_status_error_illegal_instruction"},
		},
		{report.GPUFault, report.BlameMachine, "the GPU reported a hardware error"}: {memory, {Class: "gpu-hardware"}},
		{report.GPUFault, report.BlameProgram, "the program has no code that this GPU can run: invalid device function"}: {
			memory, {Class: "gpu-wrong-target", Detail: "invalid device function"},
		},
		{report.GPUFault, report.BlameProgram, "the GPU stopped at a bad address, a trap or an assertion"}: {
			{Class: "gpu-memory-fault", Detail: "unspecified launch failure"},
		},
		{report.Unknown, report.BlameUnknown, "a collective operation lost its connection to another rank"}: {timeout, {Class: "collective-network"}},
	} {
		r := &report.Report{Outcome: report.OutcomeExited, ExitCode: 1, Faults: faults}
		Report(r)
		assert.Equal(t, want, verdict{r.Verdict.Kind, r.Verdict.Blame, r.Verdict.Summary})
	}
}

func TestFaultAccusesOnlyItsOwnKernel(t *testing.T) {
	for _, name := range []string{"scale", "_Z5scalePf", "void scale(float *)"} {
		f := faultFinding(report.Fault{Class: "gpu-memory-fault", Kernel: name})
		assert.True(t, f.accuses("scale"), name)
		assert.False(t, f.accuses("cal"), name)
		assert.False(t, f.accuses("access"), name)
	}
}
