//go:build linux

package gpustack

import "strings"

// Ioctl names a request on the GPU device at the path target, and says whether
// it waits for the GPU's work. The name is empty for any other request.
func Ioctl(target string, request uint64) (name string, waits bool) {
	// The size in a request grows from version to version, so only its type and number count.
	kind, number := byte(request>>8), byte(request)
	switch {
	case target == "/dev/kfd" && kind == 'K':
		return find("AMDKFD_IOC_", kfdRequests[:], uint64(number))
	case strings.HasPrefix(target, "/dev/dri/") && kind == 'd':
		if number < 0x40 || number >= 0xa0 {
			return find("DRM_IOCTL_", drmRequests[:], uint64(number))
		}
		return amdgpuRequest(request)
	case target == "/dev/nvidia-uvm":
		return find("UVM_", uvmRequests[:], uint64(uint32(request)))
	case strings.HasPrefix(target, "/dev/nvidia") && kind == 'F':
		return find("NV_ESC_", nvidiaRequests[:], uint64(number))
	}
	return "", false
}

// amdgpuRequest names a request in the range that each DRM driver uses in its
// own way. The path does not tell the driver, so here the whole request must match.
func amdgpuRequest(request uint64) (name string, waits bool) {
	return find("DRM_IOCTL_AMDGPU_", amdgpuRequests[:], uint64(uint32(request)))
}

type ioctl struct {
	number uint64
	name   string
	waits  bool
}

func find(prefix string, table []ioctl, number uint64) (string, bool) {
	for _, row := range table {
		if row.number == number {
			return prefix + row.name, row.waits
		}
	}
	return "", false
}

// From the kernel's kfd_ioctl.h; those from 0x80 on are in AMD's own driver only.
var kfdRequests = [...]ioctl{
	{0x01, "GET_VERSION", false},
	{0x02, "CREATE_QUEUE", false},
	{0x03, "DESTROY_QUEUE", false},
	{0x04, "SET_MEMORY_POLICY", false},
	{0x05, "GET_CLOCK_COUNTERS", false},
	{0x06, "GET_PROCESS_APERTURES", false},
	{0x07, "UPDATE_QUEUE", false},
	{0x08, "CREATE_EVENT", false},
	{0x09, "DESTROY_EVENT", false},
	{0x0a, "SET_EVENT", false},
	{0x0b, "RESET_EVENT", false},
	{0x0c, "WAIT_EVENTS", true},
	{0x0d, "DBG_REGISTER_DEPRECATED", false},
	{0x0e, "DBG_UNREGISTER_DEPRECATED", false},
	{0x0f, "DBG_ADDRESS_WATCH_DEPRECATED", false},
	{0x10, "DBG_WAVE_CONTROL_DEPRECATED", false},
	{0x11, "SET_SCRATCH_BACKING_VA", false},
	{0x12, "GET_TILE_CONFIG", false},
	{0x13, "SET_TRAP_HANDLER", false},
	{0x14, "GET_PROCESS_APERTURES_NEW", false},
	{0x15, "ACQUIRE_VM", false},
	{0x16, "ALLOC_MEMORY_OF_GPU", false},
	{0x17, "FREE_MEMORY_OF_GPU", false},
	{0x18, "MAP_MEMORY_TO_GPU", false},
	{0x19, "UNMAP_MEMORY_FROM_GPU", false},
	{0x1a, "SET_CU_MASK", false},
	{0x1b, "GET_QUEUE_WAVE_STATE", false},
	{0x1c, "GET_DMABUF_INFO", false},
	{0x1d, "IMPORT_DMABUF", false},
	{0x1e, "ALLOC_QUEUE_GWS", false},
	{0x1f, "SMI_EVENTS", false},
	{0x20, "SVM", false},
	{0x21, "SET_XNACK_MODE", false},
	{0x22, "CRIU_OP", false},
	{0x23, "AVAILABLE_MEMORY", false},
	{0x24, "EXPORT_DMABUF", false},
	{0x25, "RUNTIME_ENABLE", false},
	{0x26, "DBG_TRAP", false},
	{0x27, "CREATE_PROCESS", false},
	{0x80, "IPC_IMPORT_HANDLE", false},
	{0x81, "IPC_EXPORT_HANDLE", false},
}

// From drm.h.
var drmRequests = [...]ioctl{
	{0x00, "VERSION", false},
	{0x09, "GEM_CLOSE", false},
	{0x0c, "GET_CAP", false},
	{0x2d, "PRIME_HANDLE_TO_FD", false},
	{0x2e, "PRIME_FD_TO_HANDLE", false},
	{0xbf, "SYNCOBJ_CREATE", false},
	{0xc0, "SYNCOBJ_DESTROY", false},
	{0xc3, "SYNCOBJ_WAIT", true},
	{0xca, "SYNCOBJ_TIMELINE_WAIT", true},
}

// From amdgpu_drm.h.
var amdgpuRequests = [...]ioctl{
	{0xc0206440, "GEM_CREATE", false},
	{0xc0086441, "GEM_MMAP", false},
	{0xc0106442, "CTX", false},
	{0xc0186444, "CS", false},
	{0x40206445, "INFO", false},
	{0xc0106447, "GEM_WAIT_IDLE", true},
	{0xc0206449, "WAIT_CS", true},
	{0xc0186452, "WAIT_FENCES", true},
}

// From NVIDIA's nv_escape.h and nv-ioctl-numbers.h. None waits for work: CUDA spins or polls.
var nvidiaRequests = [...]ioctl{
	{0x27, "RM_ALLOC_MEMORY", false},
	{0x29, "RM_FREE", false},
	{0x2a, "RM_CONTROL", false},
	{0x2b, "RM_ALLOC", false},
	{0x41, "RM_IDLE_CHANNELS", false},
	{0x4a, "RM_VID_HEAP_CONTROL", false},
	{0x4e, "RM_MAP_MEMORY", false},
	{0x4f, "RM_UNMAP_MEMORY", false},
	{0x57, "RM_MAP_MEMORY_DMA", false},
	{0x58, "RM_UNMAP_MEMORY_DMA", false},
	{0xc8, "CARD_INFO", false},
	{0xc9, "REGISTER_FD", false},
	{0xce, "ALLOC_OS_EVENT", false},
	{0xcf, "FREE_OS_EVENT", false},
	{0xd2, "CHECK_VERSION_STR", false},
	{0xd4, "ATTACH_GPUS_TO_FD", false},
	{0xda, "WAIT_OPEN_COMPLETE", false},
}

// From NVIDIA's uvm_ioctl.h, whose requests are bare numbers.
var uvmRequests = [...]ioctl{
	{0x19, "REGISTER_GPU_VASPACE", false},
	{0x1b, "REGISTER_CHANNEL", false},
	{0x1c, "UNREGISTER_CHANNEL", false},
	{0x21, "MAP_EXTERNAL_ALLOCATION", false},
	{0x22, "FREE", false},
	{0x25, "REGISTER_GPU", false},
	{0x26, "UNREGISTER_GPU", false},
	{0x33, "MIGRATE", false},
	{0x49, "CREATE_EXTERNAL_RANGE", false},
	{0x30000001, "INITIALIZE", false},
}
