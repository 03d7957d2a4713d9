package output

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

const (
	rocrFault  = "Memory access fault by GPU node-1 (Agent handle: 0x5600aa10) on address 0x7fee0000. Reason: Page not present or supervisor privilege."
	queueAbort = ":0:rocdevice.cpp :2984: 77 us: Callback: Queue 0x7f10 aborting with error : "
)

// The texts are composed after the runtimes' formats. None is a recording.
var faultCases = []struct{ class, kernel, text string }{
	{memoryFault, "", rocrFault},
	{memoryFault, "", ":3:rocvirtual.cpp :731 : 9 us: ShaderName : bystander\n" + rocrFault},
	{memoryFault, "", queueAbort + "HSA_STATUS_ERROR_MEMORY_FAULT: Agent attempted to access an inaccessible address. code: 0x2b"},
	{memoryFault, "_Z4fillPf", " Kernel Name: _Z4fillPf\nVGPU=0x10 SWq=0x20, HWq=0x30, id=1\n\tgrid=[8, 1, 1]\n" + queueAbort + "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION"},
	{memoryFault, "", "Kernel Name: one\nKernel Name: other\n" + queueAbort + "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION"},
	{memoryFault, "", "Kernel Name: long_ago\n" + strings.Repeat("fine\n", 100) + rocrFault},
	{memoryFault, "", "Kernel Name: profiled\nCUDA error: an illegal memory access was encountered"},
	{memoryFault, "fill<int[4]>", "Memory Fault Error [host: n1, GPU index: 0, faulting addr: 0x7fee0000, kernel: fill<int[4]>]"},
	{memoryFault, "__omp_offloading_fd_1_fill_l7", "Display only launched kernel:\nKernel 'omp target in fill @ 7 (__omp_offloading_fd_1_fill_l7)'\n" +
		"OFFLOAD ERROR: Memory access fault by GPU 1 (agent 0x10) at virtual address (nil). Reasons: Unknown (0)"},
	{memoryFault, "", "Kernel 0: 'omp target in a @ 7 (__omp_offloading_a_l7)'\nKernel 1: 'omp target in b @ 9 (__omp_offloading_b_l9)'\n" +
		"OFFLOAD ERROR: memory access fault by GPU 1 (agent 0x10) at virtual address (nil)."},
	{memoryFault, "", "torch.AcceleratorError: HIP error: an illegal memory access was encountered"},
	{memoryFault, "", "RuntimeError: Triton Error [CUDA]: misaligned address"},
	{memoryFault, "", "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorIllegalAddress"},
	{memoryFault, "", "ACC: libcrayacc/acc_hw_nvidia.c:92 CRAY_ACC_ERROR - cuStreamSynchronize returned CUDA_ERROR_ILLEGAL_ADDRESS"},
	{memoryFault, "", "call to cuStreamSynchronize returned error 700: Illegal address during kernel execution\n Function: main:12"},
	{memoryFault, "", "CUDA Exception: Warp Illegal Address"},
	{memoryFault, "", "CUDA error: unspecified launch failure"},
	{memoryFault, "", "tests/test_a.py::test_fill " + rocrFault},
	{memoryFault, "", "\r 45%|##  |\x1b[31m" + rocrFault + "\x1b[0m\r 46%|##  |"},
	{memoryFault, "fill(float *)", "========= Invalid __global__ write of size 4 bytes\n=========     at fill(float *)+0x70 in /src/a.cu:5\n=========     by thread (0,0,0) in block (0,0,0)"},
	{memoryFault, "ns::fill(float*)", "========= Invalid __shared__ read of size 4\n=========     at 0x00000070 in /src/a.cu:5:ns::fill(float*)\n"},
	{memoryFault, "fill(int *)", "========= Invalid __global__ read of size 4 bytes\n=========     at load(int *)+0x10 in a.cu:2\n=========     by thread (0,0,0) in block (0,0,0)\n" +
		"=========     Device Frame:fill(int *)+0x90 in a.cu:7\n=========     Saved host backtrace up to driver entry point\n=========     Host Frame:main [0x10]\n"},

	{gpuAssert, "", "CUDA error: device-side assert triggered"},
	{gpuAssert, "pick", "/src/Pick.cu:8: pick: block: [0,0,0], thread: [1,0,0] Assertion `i < n` failed.\nCUDA error: device-side assert triggered"},
	{gpuAssert, "ns::fill", "a.hip:9: static T *ns::fill(T *, int) [T = float]: Device-side assertion `n > 0' failed."},
	{gpuAssert, "", "Loss.cu:94: operator(): block: [0,0,0], thread: [3,0,0] Assertion `x >= 0` failed."},
	{gpuException, "_Z4fillPf", "Kernel Name: _Z4fillPf\n" + queueAbort + "HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in a hardware exception."},
	{gpuException, "", queueAbort + "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: The agent attempted to execute an illegal shader instruction."},
	{gpuException, "", queueAbort + "HSA_STATUS_ERROR_FATAL"},
	{gpuException, "", "RuntimeError: CUDA error: an illegal instruction was encountered"},
	{gpuHardware, "", "HW Exception by GPU node-1 (Agent handle: 0x5600aa10) reason :ECC"},
	{gpuHardware, "", "Memory access fault by GPU node-1 (Agent handle: 0x5600aa10) on address (nil). Reason: SRAM ECC failure."},
	{gpuHardware, "", "CUDA error: uncorrectable NVLink error detected during the execution"},
	{gpuWrongTarget, "", "CUDA error: no kernel image is available for execution on the device"},
	{gpuWrongTarget, "", "HIP error: invalid device function\nMemory critical error by agent node-0 on address 0x10. Reason: Memory in use."},
	{gpuUnavailable, "", "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"},
	{collectiveNetwork, "", "n1:10:20 [1] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer 192.0.2.1<4> with status=12\nncclRemoteError"},
	{collectiveNetwork, "", "n1:10:20 [1] socket.cc:49 NCCL WARN socketProgress: Connection closed by remote peer n2<4>"},
	{memoryFault, "", "CUDA error: unspecified launch failure\nRuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer"},

	{gpuHang, "", "HW Exception by GPU node-1 (Agent handle: 0x5600aa10) reason :GPU Hang\nHIP error: unspecified launch failure"},
	{gpuHang, "", "a.cu:9: cudaErrorLaunchTimeout"},
	{gpuHang, "", "no newline after CUDA_ERROR_LAUNCH_TIMEOUT" + "12 tests ran"},
	{gpuHang, "", "hipStreamSynchronize: hipErrorLaunchTimeOut"},
	{gpuHang, "", "call to cuStreamSynchronize returned error 702: Launch timeout"},

	{gpuOOM, "", "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 20.00 MiB."},
	{gpuOOM, "", "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes."},
	{gpuOOM, "", "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 4,096 bytes"},
	{gpuOOM, "", "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.00GiB"},
	{gpuOOM, "", `Kokkos ERROR: Cuda memory space failed to allocate 9 GiB (label="grid").`},
	{gpuOOM, "", "Out of memory allocating 4096 bytes of device memory"},
	{gpuOOM, "", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"},
	{gpuOOM, "", queueAbort + "HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed to allocate the necessary resources."},
	{gpuOOM, "", "FAILED tests/test_a.py::test_big[1 2] - RuntimeError: CUDA error: out of memory"},

	{collectiveTimeout, "", "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=ALLREDUCE)"},
	{collectiveTimeout, "", "[PG 1 Rank 1] Timeout at NCCL work: 9, last enqueued NCCL work: 9, last completed NCCL work: 8."},
	{collectiveTimeout, "", "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"},
	{collectiveTimeout, "", "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete"},
	{collectiveTimeout, "", "RuntimeError: [Rank 0]: Ranks 1 failed to pass monitoredBarrier in 2000 ms"},
	{collectiveTimeout, "", "F0105 rendezvous.cc:77] Termination timeout for `all reduce` of 40 seconds exceeded."},

	{"", "", "fatal error: runtime: out of memory"},
	{"", "", "ownership test: out of memory"},
	{"", "", "Out of memory: Killed process 77 (hip_tests)"},
	{"", "", "Timed out waiting for the database"},
	{"", "", "error check: no GPU hang detected"},
	{"", "", "NCCL INFO NCCL_TIMEOUT set by environment to 600"},
	{"", "", "a.out: a.cc:4: int main(): Assertion `n > 0' failed."},
	{"", "", "n1:10:20 [0] NCCL INFO [Service thread] Connection closed by localRank 0"},
	{"", "", "ConnectionResetError: [Errno 104] Connection reset by peer"},
	{"", "", "Illegal instruction (core dumped)"},
	{"", "", "UserWarning: CUDA initialization: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"},
	{"", "", "GPU 0 uncorrectable ECC error count: 0"},
	{"", "", "[ RUN      ] Errors.hipErrorOutOfMemory\n[       OK ] Errors.hipErrorOutOfMemory (0 ms)"},
	{"", "", "running Unit_hipMalloc_hipErrorOutOfMemory"},
	{"", "", "=== RUN   TestMap/CUDA_ERROR_ILLEGAL_ADDRESS\n    --- PASS: TestMap/CUDA_ERROR_ILLEGAL_ADDRESS (0.00s)"},
	{"", "", "test_a.py::test_parse[CUDA out of memory] PASSED [100%]"},
	{"", "", "    Start 1: CUDA out of memory\n1/1 Test #1: CUDA out of memory ...***Failed 0.1 sec\n\t  1 - CUDA out of memory (Failed)"},
	{"", "", `    with pytest.raises(RuntimeError, match="CUDA out of memory"):`},
	{"", "", "   12 |   case hipErrorIllegalAddress:"},
	{"", "", "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors"},
}

func TestFaults(t *testing.T) {
	for _, c := range faultCases {
		decorated := "[3] " + strings.ReplaceAll(c.text, "\n", "\r\n[3] ") + "\r\n"
		for _, text := range []string{c.text, c.text + "\n", decorated} {
			if c.class == "" && text == decorated {
				continue // a harness's own lines have no prefix
			}
			summary := scanned(text).Summary()
			assert.Empty(t, summary.Gaps, text)
			if c.class == "" {
				assert.Empty(t, summary.Faults, text)
			} else if assert.Len(t, summary.Faults, 1, text) {
				assert.Equal(t, [2]string{c.class, c.kernel}, [2]string{summary.Faults[0].Class, summary.Faults[0].Kernel}, text)
			}
		}
	}
}

func TestTheOtherStreamDoesNotPartAFaultFromItsKernel(t *testing.T) {
	for _, c := range faultCases {
		if c.kernel == "" {
			continue
		}
		s := NewScanner(epoch)
		stdout, stderr := s.Stream(), s.Stream()
		for line := range strings.Lines(c.text) {
			stderr.Scan([]byte(line), second(1))
			stdout.Scan(variedLog(32<<10), second(1))
		}
		assert.Equal(t, c.kernel, s.Summary().Faults[0].Kernel)
	}
}

func TestAnAnnouncementOnTheOtherStreamExpires(t *testing.T) {
	for delay, kernel := range map[int]string{1: "fill", 60: ""} {
		s := scanned("Kernel Name: fill\n")
		s.Stream().Scan([]byte(rocrFault+"\n"), second(1+delay))
		assert.Equal(t, kernel, s.Summary().Faults[0].Kernel)
	}
}

func TestEverySignatureCanMatch(t *testing.T) {
	for _, sig := range signatures {
		assert.Equal(t, strings.ToLower(sig.phrase), sig.phrase)
		found, _ := classify(strings.ToUpper(sig.phrase + " " + strings.Join(sig.with, " ")))
		if assert.NotNil(t, found, sig.phrase) {
			assert.Equal(t, sig.class, found.class, sig.phrase)
		}
	}
}

func TestFaultsFold(t *testing.T) {
	faults := scanned("HIP out of memory. Tried 1 MiB\n", rocrFault+"\n", "HIP out of memory. Tried 2 MiB\n").Summary().Faults
	assert.Equal(t, []report.Fault{
		{Class: gpuOOM, Message: "HIP out of memory. Tried 1 MiB", Detail: "out of memory", Count: 2, At: 3},
		{Class: memoryFault, Message: rocrFault, Detail: "memory access fault", Count: 1, At: 2},
	}, faults)
}

func TestAnAssertionKeepsItsConditionUnderALongSignature(t *testing.T) {
	line := "Index.cu:12: void at::gather(" + strings.Repeat("Info<T>, ", 90) + "int) [with T = float]: block: [0,0,0], thread: [%d,0,0] Assertion `i < n` failed.\n"
	assert.Equal(t, []report.Fault{{
		Class: gpuAssert, Kernel: "at::gather", Detail: "i < n", Count: 2, At: 2,
		Message: "Index.cu:12: at::gather: block: [0,0,0], thread: [0,0,0] Assertion `i < n` failed.",
	}}, scanned(fmt.Sprintf(line, 0), fmt.Sprintf(line, 1)).Summary().Faults)
}

func TestFaultsAreBounded(t *testing.T) {
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "========= Invalid __global__ read of size 4 bytes\n=========     at k%d()+0x10\n=========\n", i)
	}
	faults, total := scanned(text.String(), "hipErrorOutOfMemory").Summary().Faults, 0
	require.Len(t, faults, maxFaults+1)
	for _, fault := range faults {
		total += fault.Count
	}
	assert.Equal(t, 1001, total)
}
