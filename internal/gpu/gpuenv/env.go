//go:build linux

package gpuenv

import (
	"slices"
	"strings"
)

// reported lists the variables that a report may hold. They are named one by
// one, since a prefix such as NVIDIA_ also covers API keys.
var reported = [...]string{
	// Which devices are used.
	"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES",
	"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
	// CUDA.
	"CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LOG_FILE",
	"CUDA_DEVICE_WAITS_ON_EXCEPTION", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_FORCE_PTX_JIT",
	"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
	// ROCm.
	"AMD_LOG_LEVEL", "AMD_LOG_MASK", "AMD_SERIALIZE_KERNEL", "AMD_SERIALIZE_COPY", "AMD_DIRECT_DISPATCH",
	"HIP_LAUNCH_BLOCKING", "HIP_FORCE_DEV_KERNARG", "HIP_ENABLE_DEFERRED_LOADING", "HIP_HOST_COHERENT",
	"HIP_PLATFORM", "GPU_MAX_HW_QUEUES", "HSA_OVERRIDE_GFX_VERSION", "HSA_ENABLE_SDMA",
	"HSA_ENABLE_PEER_SDMA", "HSA_ENABLE_INTERRUPT", "HSA_ENABLE_DEBUG", "HSA_ENABLE_IPC_MODE_LEGACY",
	"HSA_FORCE_FINE_GRAIN_PCIE", "HSA_NO_SCRATCH_RECLAIM", "HSA_CU_MASK", "HSA_XNACK", "HSA_USE_SVM",
	"HSA_TOOLS_LIB", "ROCM_DEBUG_AGENT_OPTIONS", "ROCM_PATH",
	// Collectives and frameworks.
	"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_ALGO", "NCCL_PROTO", "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL",
	"NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_IB_HCA", "NCCL_SOCKET_IFNAME", "NCCL_NVLS_ENABLE",
	"NCCL_CUMEM_ENABLE", "RCCL_MSCCL_ENABLE", "RCCL_MSCCLPP_ENABLE", "ROCSHMEM_BACKEND", "ROCSHMEM_HEAP_SIZE",
	"TORCH_NCCL_BLOCKING_WAIT", "TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_TRACE_BUFFER_SIZE",
	"TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_FR_BUFFER_SIZE", "TORCH_DISTRIBUTED_DEBUG", "PYTORCH_ALLOC_CONF",
	"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "OMP_TARGET_OFFLOAD",
	// Ranks.
	"RANK", "WORLD_SIZE", "LOCAL_RANK",
	"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "PMIX_RANK",
	"PMI_RANK", "PMI_ID", "PMI_SIZE", "MPI_LOCALRANKID",
	"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID",
}

type setting struct{ name, value string }

// tracing logs each call and makes launches and copies synchronous, so that
// the last line printed belongs to the operation that failed.
var tracing = [...]setting{
	{"AMD_LOG_LEVEL", "3"},
	{"AMD_SERIALIZE_KERNEL", "3"},
	{"AMD_SERIALIZE_COPY", "3"},
	{"HIP_LAUNCH_BLOCKING", "1"},
	{"CUDA_LAUNCH_BLOCKING", "1"},
	{"CUDA_LOG_FILE", "stderr"},
	{"NCCL_DEBUG", "INFO"},
}

// Env returns those of a fixed list of GPU and rank variables that environ sets.
func Env(environ []string) map[string]string {
	env := map[string]string{}
	for _, entry := range environ {
		if name, value, ok := strings.Cut(entry, "="); ok && slices.Contains(reported[:], name) {
			env[name] = value
		}
	}
	return env
}

// TracingEnv returns the tracing and serializing variables of both vendors
// that environ does not set.
func TracingEnv(environ []string) map[string]string {
	return unset(environ, tracing[:])
}

// unset returns the settings that environ leaves open. An empty value is a choice too.
func unset(environ []string, settings []setting) map[string]string {
	add := map[string]string{}
	for _, s := range settings {
		if _, set := Lookup(environ, s.name); !set {
			add[s.name] = s.value
		}
	}
	return add
}

// Lookup returns a variable's last value, which is the one that os/exec passes on.
func Lookup(environ []string, name string) (string, bool) {
	for _, entry := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}
