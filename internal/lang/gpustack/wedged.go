package gpustack

import (
	"slices"
	"strings"
)

// fences are the kernel's waits for a GPU to signal, in any DRM driver.
var fences = []string{
	"dma_fence_default_wait", "dma_fence_wait*", "kcl_fence_default_wait", "dma_resv_wait_timeout*",
	"drm_syncobj_array_wait_timeout", "amdgpu_fence_wait_polling", "amdkfd_fence_wait_timeout", "amdgpu_sync_wait",
}

// wedges is searched in order: what the thread was doing says more than the fence that it ends in.
var wedges = [...]struct {
	symbols     []string
	explanation string
}{
	{[]string{"amdgpu_device_gpu_recover"}, "The amdgpu driver is resetting the GPU, and the reset has not finished."},
	{[]string{"kfd_process_notifier_release*", "kfd_process_wq_release"},
		"The process is stuck in KFD's teardown, which also blocks each new ROCm program; the GPU needs a reset."},
	{[]string{"kfd_create_process"},
		"Opening /dev/kfd waits for an earlier process that is stuck in KFD's teardown; the GPU needs a reset."},
	{[]string{"amdkfd_fence_wait_timeout"}, "The driver asked the GPU to preempt its queues, and the firmware has not answered."},
	{[]string{"amdgpu_fence_wait_polling"}, "The driver sent a command to the GPU's MES or KIQ firmware, which has not answered."},
	{[]string{
		"amdgpu_vm_fini", "amdgpu_ctx_mgr_fini", "amdgpu_ctx_mgr_entity_flush", "amd_sched_entity_fini",
		"amdgpu_driver_postclose_kms", "drm_release", "drm_sched_entity_flush", "amddrm_sched_entity_flush",
	}, "Closing the GPU waits for jobs that do not finish; SIGKILL does not help, and the GPU needs a reset."},
	{[]string{"amdgpu_amdkfd_gpuvm_alloc_memory_of_gpu", "amdgpu_bo_create", "amdgpu_tlb_fence_work"},
		"An allocation or a TLB flush waits behind a GPU engine that does not answer."},
	{[]string{"amdgpu_sync_wait"}, "An update of the GPU's page tables has not finished."},
	{fences, "The driver waits for a fence that the GPU has not signalled."},
	{[]string{"_kgspRpcRecvPoll", "_issueRpcAndWait"}, "NVIDIA's driver sent a request to the GPU's GSP firmware, which has not answered."},
	{[]string{"os_acquire_rwlock_*", "os_acquire_mutex", "os_acquire_semaphore"},
		"The thread waits for a lock in NVIDIA's driver; one that is held this long usually means that a GPU does not answer."},
}

// Wedged explains the kernel stack of a thread that is stuck in a GPU driver.
// A healthy thread passes through the same functions, so the caller must know
// that this one has not moved.
func Wedged(kernelStack []string) (explanation string, ok bool) {
	for _, wedge := range &wedges {
		if slices.ContainsFunc(kernelStack, func(line string) bool { return matchAny(wedge.symbols, kernelSymbol(line)) }) {
			return wedge.explanation, true
		}
	}
	return "", false
}

// kernelSymbol returns the function in a line such as "[<0>] name.isra.0+0x1c/0x90 [module]".
// For a frame that the kernel marked as a guess it returns "?".
func kernelSymbol(line string) string {
	if _, rest, ok := strings.Cut(line, ">] "); ok {
		line = rest
	}
	line = strings.TrimSpace(line)
	if end := strings.IndexAny(line, "+. "); end >= 0 {
		return line[:end]
	}
	return line
}
