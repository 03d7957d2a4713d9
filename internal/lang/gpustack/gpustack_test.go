package gpustack

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

const (
	libc    = "libc.so.6 "
	libhip  = "libamdhip64.so.6 "
	libhsa  = "libhsa-runtime64.so.1 "
	libcuda = "libcuda.so.570.86 "
	librccl = "librccl.so.1 "
	app     = "app "
)

// thread builds a thread from frames written "MODULE FUNCTION", innermost first.
func thread(state string, frames ...string) report.Thread {
	t := report.Thread{State: state}
	for _, text := range frames {
		module, function, _ := strings.Cut(text, " ")
		f := report.Frame{Module: "/lib/" + module, Function: function}
		f.User = module == "app" && !Runtime(f)
		t.Frames = append(t.Frames, f)
	}
	return t
}

func waiting(t report.Thread, kind report.WaitKind, object string) report.Thread {
	t.Wait = &report.Wait{Kind: kind, Object: object}
	return t
}

func named(name string, t report.Thread) report.Thread {
	t.Name = name
	return t
}

func TestWaiting(t *testing.T) {
	const signalWait = libhsa + "rocr::core::InterruptSignal::WaitRelaxed(hsa_signal_condition_t, long)"
	for name, c := range map[string]struct {
		thread report.Thread
		want   Wait
	}{
		"suffix": {thread("R", libhip+"helper", libhip+"hipStreamSynchronize_spt", app+"step"), Wait{Call: "hipStreamSynchronize", Runtime: hip, Frame: 1}},
		"namespace": {thread("R", signalWait, libhip+"hip::hipDeviceSynchronize()", app+"step"),
			Wait{Call: "hipDeviceSynchronize", Runtime: hip, Frame: 1}},
		"stripped": {thread("R", "[vdso] ", libcuda, libcuda+"cuCtxSynchronize_v2", "libcudart-9335f6a2.so.12 ", "libcudart-9335f6a2.so.12 cudaDeviceSynchronize", app+"step"),
			Wait{Call: "cudaDeviceSynchronize", Runtime: cuda, Frame: 4}},
		"static cudart": {thread("S", libc+"sem_wait", libcuda, libcuda+"cuCtxSynchronize", app+"libcudart_static_4d8b", app, app+"cudaDeviceSynchronize", app+"step"),
			Wait{Call: "cudaDeviceSynchronize", Runtime: cuda, Frame: 5}},
		"static and stripped": {thread("R", libcuda, libcuda+"cuStreamSynchronize", app, app), Wait{Call: "cuStreamSynchronize", Runtime: cuda, Frame: 1}},
		"copy":                {thread("R", libcuda, libcuda+"cuMemcpyDtoHAsync_v2_ptsz", app+"step"), Wait{Call: "cuMemcpyDtoHAsync", Runtime: cuda, Frame: 1}},
		"copy in a helper":    {thread("R", libhip+"await_completion()", libhip+"hipMemcpy", app+"step"), Wait{Call: "hipMemcpy", Runtime: hip, Frame: 1}},
		"full queue": {thread("R", libc+"sched_yield", libcuda, libcuda+"cuLaunchKernel", "libcublas.so.12 cublasSgemm_v2", app+"step"),
			Wait{Call: "cuLaunchKernel", Runtime: cuda, Frame: 2}},
		"any call that waits": {thread("R", signalWait, libhip+"hipMalloc", app+"step"), Wait{Call: "hipMalloc", Runtime: hip, Frame: 1}},
		"collective": {thread("R", libhip, libhip+"hipStreamSynchronize", librccl, librccl+"pncclCommDestroy", app+"step"),
			Wait{Call: "ncclCommDestroy", Runtime: rccl, Frame: 3, Peers: true}},
		"static rocSHMEM": {thread("R", "libmpi.so.40 PMPI_Barrier", app+"rocshmem::rocshmem_barrier_all()", app+"step"),
			Wait{Call: "rocshmem_barrier_all", Runtime: rocshmem, Frame: 1, Peers: true}},
		"ioctl": {waiting(thread("S", libc+"ioctl", app+"step"), report.WaitGPU, "AMDKFD_IOC_WAIT_EVENTS"),
			Wait{Call: "AMDKFD_IOC_WAIT_EVENTS", Runtime: "the GPU driver"}},
		"fence": {report.Thread{State: "D", KernelStack: []string{"[<0>] dma_fence_default_wait+0x1c/0x90"}},
			Wait{Call: "dma_fence_default_wait", Runtime: "the GPU driver"}},
	} {
		got, ok := Waiting(c.thread)
		assert.True(t, ok, name)
		assert.NotEmpty(t, got.Hint, name)
		got.Hint, got.Blocks, got.Copies = "", false, false
		assert.Equal(t, c.want, got, name)
		assert.False(t, Idle(c.thread), name)
	}
}

func TestNotWaiting(t *testing.T) {
	for name, th := range map[string]report.Thread{
		"no stack":        {},
		"user's name":     thread("R", app+"my_hipMemcpy_test", app+"main"),
		"user's prefix":   thread("R", app+"hipMemcpy_test()", app+"main"),
		"user's class":    thread("R", app+"Mock::hipDeviceSynchronize()", app+"main"),
		"code object":     thread("R", libhip, libhip+"hip::FatBinaryInfo::BuildProgram(int)", libhip+"hipMemcpy", app+"main"),
		"loader":          thread("R", libhsa+"rocr::amd::hsa::loader::ExecutableImpl::LoadCodeObject()", libhip+"hipLaunchKernel", app+"main"),
		"compiler":        thread("R", "libnvidia-ptxjitcompiler.so.1 ", libcuda, libcuda+"cuLaunchKernel", app+"main"),
		"other work":      thread("R", libhip+"parse_notes", libhip+"hipLaunchKernel", app+"main"),
		"stripped launch": thread("R", libhip, libhip, libhip+"hipLaunchKernel", app+"main"),
		"copying":         thread("R", libc+"__memmove_avx_unaligned_erms", libhip, libhip+"hipMemcpy", app+"main"),
		"other call":      thread("R", libhip, libhip+"hipModuleLoad", app+"main"),
		"host mutex":      waiting(thread("S", libc+"pthread_mutex_lock", libhip+"hipStreamSynchronize", app+"main"), report.WaitLock, ""),
		"in a callback":   thread("R", app+"on_done", libhip, libhip+"hipStreamSynchronize", app+"main"),
		"runtime's idle":  waiting(thread("S", libc+"ioctl", libhsa+"hsaKmtWaitOnMultipleEvents", libhsa+"rocr::core::Runtime::AsyncEventsLoop(void*)"), report.WaitGPU, ""),
	} {
		_, ok := Waiting(th)
		assert.False(t, ok, name)
	}
}

func TestIdle(t *testing.T) {
	const start, clone = libc + "start_thread", libc + "clone3"
	const loop = libhip + "amd::HostQueue::loop(amd::device::VirtualDevice*)"
	for name, c := range map[string]struct {
		thread report.Thread
		want   bool
	}{
		"events":          {thread("S", libc+"poll", libhip+"rocr::core::Runtime::AsyncEventsLoop(void*)"), true},
		"hostcall":        {thread("R", libhsa+"hsa_signal_wait_scacquire", libhip+"(anonymous namespace)::HostcallListener::consumePackets()"), true},
		"proxy":           {thread("R", libc+"sched_yield", librccl+"ncclProxyProgress(void*)", start), true},
		"PyTorch":         {thread("S", libc+"pthread_cond_timedwait", "libtorch_cuda.so c10d::ProcessGroupNCCL::Watchdog::runLoop()"), true},
		"by name":         {named("cuda00001400006", thread("S")), true},
		"stripped ROCr":   {waiting(thread("S", libc+"ioctl", libhsa, libhsa, libc, libc), report.WaitGPU, ""), true},
		"stripped proxy":  {thread("R", librccl, start, clone), true},
		"empty queue":     {thread("S", libc+"sem_wait", libhip+"amd::Monitor::wait()", loop, start), true},
		"busy queue":      {thread("S", libhip+"amd::roc::VirtualGPU::submitKernel()", loop, start), false},
		"callback":        {thread("S", libc+"pause", app+"on_done", libhsa+"rocr::core::Runtime::AsyncEventsLoop(void*)"), false},
		"user's name":     {named("cuda_test", thread("S")), false},
		"hex-like name":   {named("cudafeedface", thread("S", libc+"pause", app+"main")), false},
		"cut-off stack":   {waiting(thread("S", libc+"ioctl", libhsa, libhsa), report.WaitGPU, ""), false},
		"at exit":         {thread("S", libc+"ioctl", libhsa, libc+"exit", libc), false},
		"tail call":       {thread("S", libcuda, libcuda+"cuCtxSynchronize", start, clone), false},
		"spinning worker": {thread("R", libhip, start, clone), false},
		"on a mutex":      {waiting(thread("S", librccl+"ncclProxyService", start), report.WaitLock, ""), false},
		"plain thread":    {thread("S", libc+"pause", start, clone), false},
	} {
		assert.Equal(t, c.want, Idle(c.thread), name)
	}
}

func TestRuntime(t *testing.T) {
	for f, want := range map[report.Frame]bool{
		{Module: "/opt/rocm/lib/libhsa-runtime64.so.1"}:                                                     true,
		{Module: "/app", Function: "__cudart1043"}:                                                          true,
		{Module: "/app", Function: "cudaMalloc"}:                                                            true,
		{Module: "/app", Function: "int cudaLaunchKernel<char>(char const*, dim3)", File: "cuda_runtime.h"}: true,
		{Module: "/app", Function: "cudaCheck(int)", File: "util.cu"}:                                       false,
		{Module: "/app", Function: "cudaMemcpyTest()", File: "util.cu"}:                                     false,
		{Module: "/app", Function: "hip_simple_check"}:                                                      false,
		{Module: "/app", Function: "current_time"}:                                                          false,
		{Module: "/lib/libcuda_tests.so"}:                                                                   false,
		{Module: "/src/libcuda.so.d/test"}:                                                                  false,
		{Function: "cudaMemcpy", Language: "python"}:                                                        false,
	} {
		assert.Equal(t, want, Runtime(f), "%+v", f)
	}
}

func TestWedged(t *testing.T) {
	explanation, ok := Wedged([]string{"[<0>] dma_fence_default_wait+0x1c/0x90", "[<0>] amdgpu_vm_fini.cold+0x10/0x40 [amdgpu]"})
	assert.True(t, ok)
	assert.Contains(t, explanation, "SIGKILL")

	_, ok = Wedged([]string{"[<0>] kfd_wait_on_events+0x1/0x2 [amdgpu]", "[<0>] ? dma_fence_default_wait+0x1c/0x90", ""})
	assert.False(t, ok)
}

func FuzzWaiting(f *testing.F) {
	f.Add(libhip+"void hip::wait<a<b>>(int) [clone .cold]", libhip+"hipMemcpy@plt", app+"operator>>(x)")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		if w, ok := Waiting(thread("R", a, b, c)); ok {
			assert.Less(t, w.Frame, 3)
			assert.NotEmpty(t, w.Call)
		}
	})
}

func TestCallerNamesAStrippedRuntimesCall(t *testing.T) {
	th := thread("R", libhsa, libhip, libhip, app+"step")
	_, ok := Waiting(th)
	assert.False(t, ok)

	th.Frames[3].Calls = "hipMemcpyDtoH"
	w, ok := Waiting(th)
	assert.True(t, ok)
	w.Hint = ""
	assert.Equal(t, Wait{Call: "hipMemcpyDtoH", Runtime: hip, Frame: 2, Blocks: true, Copies: true}, w)
	assert.Empty(t, th.Frames[2].Function)
}

func TestHostStub(t *testing.T) {
	for _, c := range []struct {
		callee, function string
		want             bool
	}{
		{"__device_stub__Z5scalePf", "scale", true},
		{"__device_stub__ZN4math5scaleEPf", "math::scale", true},
		{"__wrapper__device_stub_scale<float>", "scale<float>", true},
		{"hipLaunchKernel", "math::__device_stub__scale<float>", true},
		{"__device_stub__Z12scale_kernelPf", "scale", false},
		{"__device_stub__scale", "scale", false}, // clang makes no stub of the kernel's own name
	} {
		assert.Equal(t, c.want, HostStub([]report.Frame{{Function: c.callee}, {Function: c.function}}, 1), "%+v", c)
	}
}
