package output

// The classes of fault.
const (
	memoryFault       = "gpu-memory-fault"
	gpuHang           = "gpu-hang"
	gpuOOM            = "gpu-oom"
	gpuAssert         = "gpu-assert"
	gpuException      = "gpu-exception"
	gpuHardware       = "gpu-hardware"
	gpuWrongTarget    = "gpu-wrong-target"
	gpuUnavailable    = "gpu-unavailable"
	collectiveTimeout = "collective-timeout"
	collectiveNetwork = "collective-network"
)

// A signature recognizes a fault in one line. All its text is in lower case, and matches any case.
type signature struct {
	class string
	// phrase has at least seven bytes, and must not be part of a longer identifier.
	phrase string
	// with and orWith, if set, hold the starts of words, of which the line must have one.
	with, orWith []string
	// without holds the starts of words that the line must not have.
	without []string
	// vague marks an error that has other causes too. It is reported only when no other is.
	vague bool
}

var (
	gpuWords = []string{
		"cuda", "hip", "gpu", "rocm", "hsa", "cumem", "cumalloc", "cuctx", "cumodule", "culaunch", "custream", "cublas", "cudnn",
		"cupy", "miopen", "rocblas", "nccl", "rccl", "triton", "accelerator", "device", "vram", "resource_exhausted",
		"xla", "omptarget", "libomptarget", "offload", "cray_acc", "plugininterface", "amdgpu",
	}
	collectiveWords = []string{
		"nccl", "rccl", "gloo", "processgroup", "worknccl", "collective", "allreduce", "all_reduce", "allgather", "all_gather",
		"c10d", "barrier", "rendezvous",
	}
	ncclWarnings = []string{"nccl warn", "rccl warn"}
	// Frameworks probe for a GPU as they start, and go on without one.
	probes = []string{"warning", "userwarning", "cuinit", "cuda initialization", "falling back", "fall back"}
)

// signatures is searched in order, and the first match counts.
var signatures = [...]signature{
	// A device's assert(), as HIP and CUDA print it
	{class: gpuAssert, phrase: "device-side assertion", with: []string{"failed"}},
	{class: gpuAssert, phrase: "assertion `", with: []string{"thread: ["}},

	// ROCr says these on the line of a memory fault, so they come before it.
	{class: gpuHardware, phrase: "dram ecc failure"},
	{class: gpuHardware, phrase: "sram ecc failure"},
	{class: gpuHardware, phrase: "reason :ecc", with: []string{"hw exception"}},
	{class: gpuHardware, phrase: "uncorrectable ecc error", with: gpuWords, orWith: []string{"encountered"}, without: []string{"count"}},
	{class: gpuHardware, phrase: "uncorrectable nvlink error"},
	{class: gpuHardware, phrase: "cudaerroreccuncorrectable"},
	{class: gpuHardware, phrase: "cuda_error_ecc_uncorrectable"},
	{class: gpuHardware, phrase: "hiperroreccnotcorrectable"},
	{class: gpuHardware, phrase: "cudaerrornvlinkuncorrectable"},
	{class: gpuHardware, phrase: "cuda_error_nvlink_uncorrectable"},
	{class: gpuHardware, phrase: "gpu is lost"},
	{class: gpuHardware, phrase: "nvml_error_gpu_is_lost"},
	{class: gpuHardware, phrase: "fallen off the bus", with: []string{"gpu"}},
	{class: gpuHardware, phrase: "gpu requires reset"},

	// ROCr, HIP, LLVM offload and the ROCm debug agent
	{class: memoryFault, phrase: "memory access fault", with: []string{"by gpu", "at gpu", "on gpu", "amdgpu", "hsa", "offload"}},
	{class: memoryFault, phrase: "memory fault error"},
	{class: memoryFault, phrase: "memory critical error", with: []string{"by agent"}, vague: true},
	{class: memoryFault, phrase: "hsa_status_error_memory_fault"},
	{class: memoryFault, phrase: "hsa_status_error_memory_aperture_violation"},
	{class: memoryFault, phrase: "hsa_amd_gpu_memory_fault_event"},
	{class: memoryFault, phrase: "attempted to access memory beyond the largest legal address"},
	{class: memoryFault, phrase: "agent attempted to access an inaccessible address"},
	{class: memoryFault, phrase: "aborting with status: 0x29"},
	{class: memoryFault, phrase: "aborting with status: 0x2b"},
	{class: memoryFault, phrase: "hiperrorillegaladdress"},
	{class: gpuException, phrase: "hsa_status_error_illegal_instruction"},
	{class: gpuException, phrase: "illegal shader instruction"},
	{class: gpuException, phrase: "hsa_status_error_exception"},
	{class: gpuException, phrase: "resulted in a hardware exception"},
	{class: gpuException, phrase: "hsa_status_error_invalid_packet_format"},
	{class: gpuException, phrase: "hsa_status_error_out_of_registers"},
	{class: gpuException, phrase: "aborting with status: 0x1016"},
	{class: gpuException, phrase: "aborting with status: 0x2a"},
	{class: gpuWrongTarget, phrase: "hsa_status_error_invalid_isa"},
	{class: gpuWrongTarget, phrase: "hiperrornobinaryforgpu"},
	{class: gpuWrongTarget, phrase: "hiperrorinvaliddevicefunction"},
	{class: gpuWrongTarget, phrase: "no compatible code objects found", without: probes},
	{class: gpuWrongTarget, phrase: "for gpu arch", with: []string{"rocblas error", "rocblaslt error"}},
	{class: gpuHang, phrase: "hw exception by gpu", with: []string{"hang"}},
	{class: gpuHang, phrase: "gpu hang", with: []string{"reason", "exception", "error", "detected"}},
	{class: gpuHang, phrase: "hiperrorlaunchtimeout"},
	{class: gpuOOM, phrase: "hiperroroutofmemory"},
	{class: gpuOOM, phrase: "hiperrormemoryallocation"},
	{class: gpuOOM, phrase: "hsa_status_error_out_of_resources"},
	{class: gpuOOM, phrase: "hipblas_status_alloc_failed"},
	{class: gpuOOM, phrase: "rocblas_status_memory_error"},
	{class: gpuOOM, phrase: "miopenstatusallocfailed"},

	// The CUDA runtime and driver, and what quotes them: NVHPC, Cray, PyTorch, XLA, CuPy, Triton, Kokkos
	{class: memoryFault, phrase: "illegal memory access", with: gpuWords, orWith: []string{"was encountered"}},
	{class: memoryFault, phrase: "illegal address during kernel execution"},
	{class: memoryFault, phrase: "cudaerrorillegaladdress"},
	{class: memoryFault, phrase: "cuda_error_illegal_address"},
	{class: memoryFault, phrase: "cudaerrormisalignedaddress"},
	{class: memoryFault, phrase: "cuda_error_misaligned_address"},
	{class: memoryFault, phrase: "cudaerrorinvalidaddressspace"},
	{class: memoryFault, phrase: "cuda_error_invalid_address_space"},
	{class: memoryFault, phrase: "operation not supported on global/shared address space"},
	{class: memoryFault, phrase: "misaligned address", with: gpuWords, orWith: []string{"warp", "returned error 716"}},
	{class: memoryFault, phrase: "illegal address", with: gpuWords, orWith: []string{"warp", "lane"}},
	{class: memoryFault, phrase: "warp out-of-range address"},
	{class: memoryFault, phrase: "warp out of range address"},
	{class: memoryFault, phrase: "cudbg_exception_warp_illegal_address"},
	{class: memoryFault, phrase: "cudbg_exception_warp_misaligned_address"},
	{class: memoryFault, phrase: "cudbg_exception_warp_out_of_range_address"},
	{class: gpuException, phrase: "illegal instruction was encountered"},
	{class: gpuException, phrase: "warp illegal instruction"},
	{class: gpuException, phrase: "cudaerrorillegalinstruction"},
	{class: gpuException, phrase: "cuda_error_illegal_instruction"},
	{class: gpuException, phrase: "returned error 715", with: gpuWords},
	{class: gpuException, phrase: "hardware stack error", with: gpuWords},
	{class: gpuException, phrase: "cudaerrorhardwarestackerror"},
	{class: gpuException, phrase: "cuda_error_hardware_stack_error"},
	{class: gpuException, phrase: "invalid program counter", with: gpuWords},
	{class: gpuException, phrase: "cudaerrorinvalidpc"},
	{class: gpuException, phrase: "cuda_error_invalid_pc"},
	{class: gpuWrongTarget, phrase: "invalid device function"},
	{class: gpuWrongTarget, phrase: "no kernel image is available"},
	{class: gpuWrongTarget, phrase: "device kernel image is invalid"},
	{class: gpuWrongTarget, phrase: "ptx was compiled with an unsupported toolchain"},
	{class: gpuWrongTarget, phrase: "cudaerrorinvaliddevicefunction"},
	{class: gpuWrongTarget, phrase: "cudaerrornokernelimagefordevice"},
	{class: gpuWrongTarget, phrase: "cudaerrorunsupportedptxversion"},
	{class: gpuWrongTarget, phrase: "cuda_error_no_binary_for_gpu"},
	{class: gpuWrongTarget, phrase: "cuda_error_unsupported_ptx_version"},
	{class: gpuUnavailable, phrase: "busy or unavailable", with: gpuWords, without: probes},
	{class: gpuUnavailable, phrase: "cudaerrordevicesunavailable", without: probes},
	{class: gpuUnavailable, phrase: "system not yet initialized", with: gpuWords, without: probes},
	{class: gpuUnavailable, phrase: "unsupported display driver / cuda driver combination", without: probes},
	{class: gpuUnavailable, phrase: "driver version is insufficient", with: gpuWords, without: probes},
	{class: gpuUnavailable, phrase: "driver/library version mismatch", without: probes},
	{class: gpuHang, phrase: "launch timed out", with: gpuWords, orWith: []string{"was terminated"}},
	{class: gpuHang, phrase: "returned error 702", with: gpuWords},
	{class: gpuHang, phrase: "cudaerrorlaunchtimeout"},
	{class: gpuHang, phrase: "cuda_error_launch_timeout"},
	{class: gpuOOM, phrase: "cudaerrormemoryallocation"},
	{class: gpuOOM, phrase: "cuda_error_out_of_memory"},
	{class: gpuOOM, phrase: "cublas_status_alloc_failed"},
	{class: gpuOOM, phrase: "cudnn_status_alloc_failed"},
	{class: gpuOOM, phrase: "cusparse_status_alloc_failed"},
	{class: gpuOOM, phrase: "cusolver_status_alloc_failed"},
	{class: gpuOOM, phrase: "cufft_alloc_failed"},
	{class: gpuOOM, phrase: "out of memory", with: gpuWords},
	{class: gpuOOM, phrase: "out of device memory"},
	{class: gpuOOM, phrase: "out of gpu memory"},
	{class: gpuOOM, phrase: "outofmemoryerror:", with: []string{"torch.", "cupy."}},
	{class: gpuOOM, phrase: "oom when allocating", with: []string{"gpu"}},
	{class: gpuOOM, phrase: "memory space failed to allocate", with: []string{"cuda", "hip", "sycl"}},
	{class: gpuOOM, phrase: "failed to cuda calloc"},
	{class: gpuOOM, phrase: "failed to cuda malloc"},

	// compute-sanitizer and cuda-memcheck
	{class: memoryFault, phrase: "invalid __global__"},
	{class: memoryFault, phrase: "invalid __shared__"},
	{class: memoryFault, phrase: "invalid __local__"},
	{class: memoryFault, phrase: "invalid __constant__"},
	{class: memoryFault, phrase: "out-of-range shared or local address"},
	{class: memoryFault, phrase: "misaligned shared or local address"},

	// PyTorch over NCCL, RCCL or Gloo; XLA
	{class: collectiveTimeout, phrase: "collective operation timeout"},
	{class: collectiveTimeout, phrase: "before timing out", with: collectiveWords},
	{class: collectiveTimeout, phrase: "timeout at nccl work"},
	{class: collectiveTimeout, phrase: "due to a collective timeout"},
	{class: collectiveTimeout, phrase: "watchdog got stuck for"},
	{class: collectiveTimeout, phrase: "heartbeat monitor timed out"},
	{class: collectiveTimeout, phrase: "nccl timeout in"},
	{class: collectiveTimeout, phrase: "operation timed out", with: []string{"nccl", "rccl", "worknccl"}},
	{class: collectiveTimeout, phrase: "timed out waiting", with: collectiveWords, orWith: []string{"for recv operation", "for send operation"}},
	{class: collectiveTimeout, phrase: "failed to pass monitoredbarrier"},
	{class: collectiveTimeout, phrase: "timed out initializing process group"},
	{class: collectiveTimeout, phrase: "termination timeout for", with: []string{"exceeded"}},
	{class: collectiveTimeout, phrase: "barrier timed out", with: []string{"deadline_exceeded"}},

	// The transports of NCCL, RCCL and UCX
	{class: collectiveNetwork, phrase: "got completion", with: ncclWarnings, orWith: []string{"vendor err"}},
	{class: collectiveNetwork, phrase: "async fatal event", with: ncclWarnings},
	{class: collectiveNetwork, phrase: "got async event", with: []string{"port error", "fatal", "catastrophic", "access violation"}},
	{class: collectiveNetwork, phrase: "got async error event", with: ncclWarnings},
	{class: collectiveNetwork, phrase: "encountered a fatal error", with: []string{"net/ib"}},
	{class: collectiveNetwork, phrase: "call to ibv_modify_qp failed"},
	{class: collectiveNetwork, phrase: "call to ibv_create_qp failed"},
	{class: collectiveNetwork, phrase: "call to ibv_create_cq failed"},
	{class: collectiveNetwork, phrase: "call to ibv_reg_mr failed"},
	{class: collectiveNetwork, phrase: "call to ibv_reg_mr_iova2 failed"},
	{class: collectiveNetwork, phrase: "completed with error", with: []string{"net/ofi"}},
	{class: collectiveNetwork, phrase: "no route to host", with: ncclWarnings, orWith: []string{"gloo", "socketstartconnect"}},
	{class: collectiveNetwork, phrase: "network is unreachable", with: ncclWarnings, orWith: []string{"gloo", "socketstartconnect"}},
	{class: collectiveNetwork, phrase: "connection timed out", with: ncclWarnings, orWith: []string{"gloo", "socketstartconnect"}},
	{class: collectiveNetwork, phrase: "connection refused", with: ncclWarnings, orWith: []string{"socketstartconnect"}, without: []string{"retrying"}},
	{class: collectiveNetwork, phrase: "no socket interface found"},
	{class: collectiveNetwork, phrase: "transport retry count exceeded"},

	// These follow another rank's death as well.
	{class: collectiveNetwork, phrase: "connection closed by remote peer", with: collectiveWords, orWith: []string{"socketprogress"}, vague: true},
	{class: collectiveNetwork, phrase: "connection closed by peer", with: []string{"gloo"}, vague: true},
	{class: collectiveNetwork, phrase: "connection reset by peer", with: ncclWarnings, orWith: []string{"gloo"}, vague: true},
	{class: collectiveNetwork, phrase: "broken pipe", with: ncclWarnings, vague: true},
	{class: collectiveNetwork, phrase: "software caused connection abort", with: ncclWarnings, orWith: []string{"socketstartconnect"}, vague: true},
	{class: collectiveNetwork, phrase: "ncclremoteerror", vague: true},
	{class: collectiveNetwork, phrase: "remote process exited or there was a network error", vague: true},

	{class: gpuAssert, phrase: "device-side assert triggered", vague: true},
	{class: gpuAssert, phrase: "cudaerrorassert", vague: true},
	{class: gpuAssert, phrase: "cuda_error_assert", vague: true},
	{class: gpuAssert, phrase: "hiperrorassert", vague: true},
	{class: gpuException, phrase: "aborting with error", with: []string{"hsa_status_error"}, vague: true},
	{class: gpuException, phrase: "inactivated due to async error", vague: true},
	{class: memoryFault, phrase: "invalid access of peer gpu memory", vague: true},
	{class: memoryFault, phrase: "unspecified launch failure", vague: true},
	{class: memoryFault, phrase: "cudaerrorlaunchfailure", vague: true},
	{class: memoryFault, phrase: "cuda_error_launch_failed", vague: true},
	{class: memoryFault, phrase: "hiperrorlaunchfailure", vague: true},
	{class: memoryFault, phrase: "launch failed (often invalid pointer dereference)", vague: true},
	{class: collectiveTimeout, phrase: "some nccl operations have failed or timed out", vague: true},
}

// quotations mark a line that only mentions an error: source code in a traceback, an
// assertion or a compiler's warning, or a shortage that is the host's.
var quotations = [...]string{
	"pytest.raises", "assertraises", "expect_eq(", "assert_eq(", "expect_ne(", "assert_ne(", "require(", "require_throws",
	"in str(", "[-w", "#define ", "case cuda", "case hip", "case hsa_", "as expected",
	"killed process", "java.lang.", "defaultcpuallocator",
}

// denials come right before a phrase that is not meant.
var denials = [...]string{"no ", "not ", "avoid ", "without ", "except ", "testing ", "checking for ", "test for "}
