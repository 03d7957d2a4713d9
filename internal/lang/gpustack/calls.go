package gpustack

import (
	"slices"
	"strings"
)

// A call is a kind of API call that can wait.
type call struct {
	patterns []string
	hint     string
	peers    bool
	copies   bool
	polls    bool
	waits    likelihood
}

// A likelihood says how far being in a call shows a wait, since some also do lengthy work on the host.
type likelihood int

const (
	always likelihood = iota
	mostly
	seldom
)

const (
	hintWork = "Work queued earlier has not finished: a kernel that never ends, a collective that a peer has not joined, " +
		"or a stuck GPU."
	hintDriver = "The driver is waiting for the GPU to signal that its work is done. Look at the kernel log."
)

// calls is searched in order.
var calls = [...]call{
	{
		patterns: []string{"hipDeviceSynchronize", "hipCtxSynchronize", "cudaDeviceSynchronize", "cudaThreadSynchronize", "cuCtxSynchronize"},
		hint:     "It waits for every stream of the device, so a kernel or copy queued earlier has not finished.",
	},
	{
		patterns: []string{"hipStreamSynchronize", "cudaStreamSynchronize", "cuStreamSynchronize"},
		hint: "Work queued earlier on this stream, or on one that it waits for, has not finished; a collective that a peer " +
			"never joined looks the same.",
	},
	{
		patterns: []string{"hipEventSynchronize", "cudaEventSynchronize", "cuEventSynchronize"},
		hint:     "The work queued before the event was recorded has not finished.",
	},
	{
		patterns: []string{"hsa_signal_wait_*", "hsa_signal_group_wait_*", "hsa_amd_signal_wait_*", "hsaKmtWaitOn*", "clFinish", "clWaitForEvents"},
		hint:     hintWork,
	},
	{
		patterns: []string{"hipMemcpy", "hipMemset", "hipDrvMemcpy"},
		hint: "A copy first waits for the kernels queued before it, so suspect those. " +
			"If HSA_ENABLE_SDMA=0 ends the hang, it is the copy engine.",
		waits: mostly, copies: true,
	},
	{
		patterns: []string{"cudaMemcpy", "cudaMemset", "cuMemcpy", "cuMemset"},
		hint:     "A copy first waits for the kernels queued before it, so suspect those.",
		waits:    mostly, copies: true,
	},
	{
		patterns: []string{
			"hipFree", "hipFreeHost", "hipFreeArray", "hipHostFree", "hipHostUnregister", "hipDeviceReset", "hipStreamDestroy",
			"hipModuleUnload", "__hipUnregisterFatBinary", "cudaFree", "cudaFreeHost", "cudaFreeArray", "cudaHostUnregister",
			"cudaDeviceReset", "cuMemFree", "cuMemFreeHost", "cuCtxDestroy", "cuModuleUnload", "cuDevicePrimaryCtxRe[ls]*",
		},
		hint: "Releasing memory or a context first waits for the device, so a kernel queued earlier, " +
			"perhaps on another stream, has not finished.",
		waits: mostly,
	},
	{
		patterns: []string{
			"hipLaunchKernel", "hipLaunchKernelExC", "hipLaunchCooperativeKernel", "hipModuleLaunchKernel",
			"hipModuleLaunchCooperativeKernel", "hipExtLaunchKernel", "hipExtModuleLaunchKernel", "hipGraphLaunch",
			"cudaLaunchKernel", "cudaLaunchKernelExC", "cudaLaunchCooperativeKernel", "__cudaLaunchKernel", "cudaGraphLaunch",
			"cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch",
		},
		hint: "A launch waits when the queue is full or launches are serialized, so this kernel or an earlier one " +
			"has not finished.",
		waits: seldom,
	},
	{
		patterns: []string{"hipStreamQuery", "hipEventQuery", "cudaStreamQuery", "cudaEventQuery", "cuStreamQuery", "cuEventQuery"},
		hint:     "The program keeps asking whether the GPU is done. " + hintWork,
		polls:    true,
	},
	{
		patterns: []string{"ncclCommInit*", "ncclCommSplit", "ncclCommShrink"},
		hint: "Setting up a communicator needs every rank. Check that all have started and got this far, " +
			"and that they reach each other (NCCL_SOCKET_IFNAME); NCCL_DEBUG=INFO shows how far each came.",
		peers: true,
	},
	{
		patterns: []string{"ncclCommDestroy", "ncclCommAbort", "ncclCommFinalize"},
		hint:     "Closing a communicator waits for its unfinished collectives. Look for a rank that skipped one or left early.",
		peers:    true,
	},
	{
		patterns: []string{
			"ncclGroupEnd", "ncclAllReduce", "ncclAllGather", "ncclAll[Tt]oAll*", "ncclReduce", "ncclReduceScatter",
			"ncclBroadcast", "ncclBcast", "ncclGather", "ncclScatter", "ncclSend", "ncclRecv",
		},
		hint:  "Every rank must make the same collective calls, in the same order and with the same sizes. Compare the ranks' stacks.",
		peers: true,
	},
	{
		patterns: []string{"rocshmem_*wait_until*", "nvshmem_*wait_until*"},
		hint:     "It waits for a value that another PE must write. Check that the peer's put or signal is issued, and followed by a quiet.",
		peers:    true,
	},
	{
		patterns: []string{"rocshmem_quiet", "rocshmem_ctx_quiet", "rocshmem_fence", "rocshmem_ctx_fence", "nvshmem_quiet", "nvshmem_fence"},
		hint:     "It waits for its puts to arrive. Check that the target PEs are alive and the network between them is up.",
		peers:    true,
	},
	{
		patterns: []string{
			"rocshmem_*barrier*", "rocshmem_*sync*", "rocshmem_malloc", "rocshmem_free", "rocshmem_init*", "rocshmem_finalize",
			"rocshmem_team_split*", "rocshmem_*_broadcast", "rocshmem_*_reduce", "rocshmem_*_to_all", "rocshmem_*_alltoall",
			"nvshmem_barrier*", "nvshmem_*sync*", "nvshmem_[mc]alloc", "nvshmem_align", "nvshmem_free", "nvshmem_init*",
			"nvshmemx_*init*", "nvshmem_finalize", "nvshmem_team_split*", "nvshmem_*_broadcast", "nvshmem_*_reduce", "nvshmem_*_alltoall",
		},
		hint:  "This call is collective: every PE must make it, in the same order. Compare the ranks' stacks.",
		peers: true,
	},
}

// findCall returns the kind of call that a bare name is, or nil.
func findCall(name string) *call {
	name = copyFamily(apiName(name))
	for i := range calls {
		if matchAny(calls[i].patterns, name) {
			return &calls[i]
		}
	}
	return nil
}

// copyVariants are the words that may follow Memcpy or Memset in an API's name.
var copyVariants = [...]string{
	"Async", "2D", "3D", "D8", "D16", "D32", "D2D8", "D2D16", "D2D32", "Peer", "Batch", "Param", "Unaligned", "WithStream",
	"To", "From", "Symbol", "Array", "HtoD", "DtoH", "DtoD", "HtoA", "AtoH", "DtoA", "AtoD", "AtoA",
}

// copyFamily reduces a name such as cuMemcpyDtoHAsync to cuMemcpy, and leaves any other alone.
func copyFamily(name string) string {
	start := max(strings.Index(name, "Memcpy"), strings.Index(name, "Memset"))
	if start < 0 {
		return name
	}
	family, rest := name[:start+len("Memcpy")], name[start+len("Memcpy"):]
	for rest != "" {
		i := slices.IndexFunc(copyVariants[:], func(word string) bool { return strings.HasPrefix(rest, word) })
		if i < 0 {
			return name
		}
		rest = rest[len(copyVariants[i]):]
	}
	return family
}

// apiName drops the namespace in which a runtime implements its API.
func apiName(name string) string {
	for _, namespace := range [...]string{"hip::", "rocr::HSA::", "rocr::AMD::", "rocshmem::"} {
		name = strings.TrimPrefix(name, namespace)
	}
	if strings.HasPrefix(name, "pnccl") { // the profiling alias
		return name[1:]
	}
	return name
}

// innerWaits are the functions in which a runtime waits for the GPU, whatever was called.
var innerWaits = []string{
	"Device::SyncAllStreams", "HostQueue::finish", "Device::IsHwEventReady*", "WaitForSignal", "Event::awaitCompletion",
	"HwQueueTracker::CpuWaitForSignal", "HwQueueTracker::WaitCurrent", "VirtualGPU::releaseGpuMemoryFence",
	"VirtualGPU::dispatchGenericAqlPacket", "VirtualGPU::dispatchAqlPacket", "VirtualGPU::dispatchBarrierPacket",
	"*Signal::WaitRelaxed", "*Signal::WaitAcquire", "Signal::WaitAny", "Signal::WaitMultiple",
	"BlitSdma::AcquireWriteAddress", "BlitKernel::AcquireWriteIndex",
	"hsa_signal_wait_*", "hsa_amd_signal_wait_*", "hsaKmtWaitOn*",
	"ncclStrongStreamSynchronize", "commDestroySync",
}

// peerWaits are the functions in which a collective library waits for other ranks.
var peerWaits = []string{"bootstrapAllGather", "bootstrapBarrier", "bootstrapRecv", "bootstrapInit", "bootstrapIntraNode*"}

// hostWork holds words from the names of functions that load or compile device code, or start the runtime.
var hostWork = [...]string{
	"codeobj", "fatbin", "comgr", "loader", "loadmodule", "moduleload", "libraryload", "loadkernel", "loadprogram",
	"loadcode", "buildprogram", "program::", "statco", "dynco", "executable", "compile", "jit", "elf::", "elfio", "parse", "reloc", "metadata", "loadbinary", "loadimage",
	"dlopen", "dlmap",
	"hip::init", "runtime::init", "runtime::load", "hsainit", "cuinit",
}

// hostWorkFiles are the compilers that a runtime calls.
var hostWorkFiles = []string{"libamd_comgr", "libhiprtc", "libLLVM", "libclang", "libnvidia", "libnvrtc", "libnvJitLink"}

// IsQuery reports whether a function of that name asks whether the GPU is done.
func IsQuery(function string) bool {
	kind := findCall(bareName(function))
	return kind != nil && kind.polls
}

// Collective returns the operation that a kernel of NCCL's or RCCL's is named for, such as "AllReduce", or "" for any other kernel.
func Collective(kernel string) string {
	for _, prefix := range [...]string{"ncclDevKernel_", "ncclKernel_", "rccl_"} {
		if rest, ok := strings.CutPrefix(bareName(kernel), prefix); ok {
			operation, _, _ := strings.Cut(rest, "_")
			return operation
		}
	}
	return ""
}
