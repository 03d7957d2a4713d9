package gpu_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

const (
	stuck     = "solver::await_flag<int>"
	stuckLine = "the GPU has not finished " + stuck + " (120x2 blocks of 256); "
)

// A rig is a HIP program, linked with one of AMD's runtimes, and the stand-in driver to run it on.
type rig struct{ standin, program, version string }

// forEachHIP runs a test with each runtime in HANGWATCH_TEST_HIPS, a list like PATH of folders that hold lib/libamdhip64.so.
// A runtime takes a second to start, so all but the first are left to HANGWATCH_TEST_ALL.
func forEachHIP(t *testing.T, source string, test func(*testing.T, rig)) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the stand-in driver runs on x86-64 only")
	}
	prefixes := filepath.SplitList(os.Getenv("HANGWATCH_TEST_HIPS"))
	if len(prefixes) == 0 {
		testprog.Missing(t, "HANGWATCH_TEST_HIPS names no HIP runtime")
	}
	prefixes = testprog.Sweep(1, prefixes...)
	dir := testprog.Dir(t)
	standin, object := filepath.Join(dir, "standin"), filepath.Join(dir, "program.o")
	testprog.Run(t, "standin/build.sh", dir)
	if out, err := exec.Command(standin, "true").CombinedOutput(); err != nil {
		testprog.Missing(t, string(out))
	}
	testprog.Run(t, "env", "HCC_AMDGPU_TARGET=gfx90a", testprog.Tool(t, "hipcc"),
		"-std=c++17", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-Wno-unused-command-line-argument", "-c", source, "-o", object)
	for _, prefix := range prefixes {
		library, err := filepath.EvalSymlinks(filepath.Join(prefix, "lib/libamdhip64.so"))
		require.NoError(t, err)
		_, version, _ := strings.Cut(filepath.Base(library), ".so.")
		program := filepath.Join(testprog.Dir(t), "scenes")
		testprog.Run(t, "g++", "-pthread", object, library, "-Wl,-rpath,"+filepath.Dir(library), "-Wl,--allow-shlib-undefined", "-o", program)
		t.Run(version, func(t *testing.T) { test(t, rig{standin, program, version}) })
	}
}

func (r rig) launcher(options string) []string {
	return append(append([]string{r.standin, "--announce"}, strings.Fields(options)...), "--")
}

func kernelNames(r *report.Report) (names []string) {
	for _, k := range r.GPU.Kernels {
		names = append(names, k.Name)
	}
	return names
}

func TestRealHIPRuntime(t *testing.T) {
	forEachHIP(t, "testdata/hip_scenes.hip", func(t *testing.T, rig rig) {
		t.Run("stuck kernels", func(t *testing.T) { testStuckKernels(t, rig) })
		t.Run("other waits", func(t *testing.T) { testOtherWaits(t, rig) })
		t.Run("faults", func(t *testing.T) { testFaults(t, rig) })
		t.Run("second GPU", func(t *testing.T) {
			r := attachWhenReady(t, rig.launcher("--gpus 2"), "1s", rig.program, "second_gpu")
			require.Len(t, r.GPU.Kernels, 1)
			assert.Equal(t, "0000:20:00.0", r.GPU.Kernels[0].Device)
			require.Len(t, r.GPU.Devices, 2)
			assert.Equal(t, []bool{false, true}, []bool{r.GPU.Devices[0].Used, r.GPU.Devices[1].Used})
		})
	})
}

func testStuckKernels(t *testing.T, rig rig) {
	for _, c := range []struct{ scene, options, says string }{
		{"device", "", "waits for the GPU in hipDeviceSynchronize, called from "},
		{"device", "--lagging-index", stuckLine + "4 more packets wait behind it"},
		{"last_launch", "--early-index", "the GPU has not finished " + stuck + "; 1 more packet"},
		{"blocking", "", "in hipDeviceSynchronize"},
		{"mapped", "", stuckLine},
		{"tail_call", "", "in hipStreamSynchronize"},
		{"pointer", "", "called from through_a_pointer"},
		{"event", "", "in hipEventSynchronize"},
		{"copy_behind", "", "in hipMemcpy"},
		{"free", "", "in hipFree"},
		{"destroy", "", "waits for the GPU in hip"},
		{"napping_query", "", "hipStreamQuery"},
		{"busy_query", "", "hipStreamQuery"},
		{"rare_query", "", "polling with hipEventQuery in poll_rarely"},
		{"napping_on_a_flag", "", "presumably for the GPU"},
		{"in_a_thread", "", "in hipStreamSynchronize"},
		{"full", "", "in hipLaunchKernel, called from launch_innocent"},
		{"exit", "", "waits for the GPU at exit"},
		{"graph", "", stuckLine},
		{"across_streams", "", "; another stream waits for it"},
		{"beside_work", "", stuckLine},
	} {
		if c.scene == "exit" && strings.HasPrefix(rig.version, "6.0.") {
			continue // it exits without waiting
		}
		t.Run(c.scene+c.options, func(t *testing.T) {
			t.Parallel()
			r := attachWhenReady(t, rig.launcher(c.options), "1s", rig.program, c.scene)
			assert.Equal(t, report.GPUWait, r.Verdict.Kind)
			assert.Equal(t, report.BlameProgram, r.Verdict.Blame)
			assert.Equal(t, []string{stuck}, kernelNames(r))
			assert.Contains(t, answer(r), c.says)
		})
	}
}

func testOtherWaits(t *testing.T, rig rig) {
	const createQueue = "2"
	for _, c := range []struct {
		scene, options string
		kind           report.Kind
		blame          report.Blame
		says           string
	}{
		{"slow", "", report.Slow, report.BlameProgram, "getting work done on the GPU"},
		{"slow_across_streams", "", report.Slow, report.BlameProgram, "getting work done on the GPU"},
		{"slow_beside_a_server", "", report.Slow, report.BlameProgram, stuck},
		{"value", "", report.GPUWait, report.BlameProgram, "a stream waits until a value is == 7"},
		{"callback", "", report.Blocked, report.BlameProgram, "a host callback holds up the GPU: await_signal"},
		{"callback_needs_lock", "", report.Deadlock, report.BlameProgram, "the host callback in record_result"},
		{"callback_spins", "", report.Spin, report.BlameProgram, "a host callback holds up the GPU: spin_in_callback"},
		{"callback_beside_work", "", report.Blocked, report.BlameProgram, "a host callback holds up the GPU: await_signal"},
		{"callback_behind_a_kernel", "", report.Blocked, report.BlameProgram, "or for a callback behind it, look at the kernel"},
		{"host_spin", "", report.Spin, report.BlameProgram, "spin_on_the_host"},
		{"host_spin_beside_a_kernel", "", report.Spin, report.BlameProgram, stuckLine},
		{"device", "--dead --gpus 2", report.GPUWait, report.BlameMachine, "not run even the runtime's own first command"},
		{"device", "--dead-streams", report.GPUWait, report.BlameMachine, "the GPU is idle"},
		{"copy", "--dead-copies", report.GPUWait, report.BlameMachine, "HSA_ENABLE_SDMA=0"},
		{"device", "--hold " + createQueue, report.GPUWait, report.BlameMachine, "the driver has not answered the AMDKFD_IOC_CREATE_QUEUE"},
	} {
		t.Run(c.scene+c.options, func(t *testing.T) {
			t.Parallel()
			r := attachWhenReady(t, rig.launcher(c.options), "1500ms", rig.program, c.scene)
			assert.Equal(t, c.kind, r.Verdict.Kind)
			assert.Equal(t, c.blame, r.Verdict.Blame)
			assert.Contains(t, answer(r), c.says)
			assert.NotContains(t, answer(r), "not blamed")
		})
	}
}

func testFaults(t *testing.T, rig rig) {
	for _, c := range []struct {
		scene  string
		blame  report.Blame
		kernel string
	}{
		{"fault", report.BlameProgram, stuck},
		{"illegal", report.BlameProgram, stuck},
		{"trap_beside_a_stall", report.BlameProgram, stuck},
		{"fault_beside_a_stall", report.BlameProgram, ""}, // either can have made it
		{"ecc", report.BlameMachine, ""},
		{"ecc_fault", report.BlameMachine, ""},
	} {
		t.Run(c.scene, func(t *testing.T) {
			t.Parallel()
			argv := append(rig.launcher(""), testprog.Hangwatch(t), "--timeout", "1m", "--json", "report.json", "--", rig.program, c.scene)
			cmd := exec.Command(argv[0], argv[1:]...)
			cmd.Dir = testprog.Dir(t)
			out, _ := cmd.CombinedOutput()
			t.Logf("\n%s", out)
			r := readReport(t, cmd.Dir)
			assert.Equal(t, report.GPUFault, r.Verdict.Kind)
			assert.Equal(t, c.blame, r.Verdict.Blame)
			require.NotEmpty(t, r.Faults)
			assert.Equal(t, c.kernel, r.Faults[0].Kernel)
			assert.Contains(t, answer(r), stuck)
			assert.Contains(t, answer(r), "then the runtime aborted")
		})
	}
}

func TestHIPExample(t *testing.T) {
	forEachHIP(t, "../../examples/hip_simple_check/hip_simple_check.hip", func(t *testing.T, rig rig) {
		r := attachWhenReady(t, rig.launcher("--dead-streams"), "1500ms", rig.program)
		assert.Contains(t, answer(r), "waits for the GPU in hipDeviceSynchronize, called from main (hip_simple_check.hip:")
		assert.Equal(t, []string{"write_answer"}, kernelNames(r))
		assert.Equal(t, report.BlameMachine, r.Verdict.Blame)
	})
}
