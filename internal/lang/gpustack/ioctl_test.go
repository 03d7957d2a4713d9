//go:build linux

package gpustack

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIoctl(t *testing.T) {
	for _, c := range []struct {
		target  string
		request uint64
		name    string
		waits   bool
	}{
		{"/dev/kfd", 0xc0184b0c, "AMDKFD_IOC_WAIT_EVENTS", true},
		{"/dev/kfd", 0xffffffffc0204b0c, "AMDKFD_IOC_WAIT_EVENTS", true},
		{"/dev/kfd", 0xc0284b16, "AMDKFD_IOC_ALLOC_MEMORY_OF_GPU", false},
		{"/dev/tty1", 0xc0184b0c, "", false},
		{"/dev/dri/renderD128", 0xc02864c3, "DRM_IOCTL_SYNCOBJ_WAIT", true},
		{"/dev/dri/renderD128", 0xffffffffc0206449, "DRM_IOCTL_AMDGPU_WAIT_CS", true},
		{"/dev/dri/card0", 0x40046449, "", false},
		{"/dev/nvidiactl", 0xc020462a, "NV_ESC_RM_CONTROL", false},
		{"/dev/nvidia-uvm", 37, "UVM_REGISTER_GPU", false},
	} {
		name, waits := Ioctl(c.target, c.request)
		assert.Equal(t, c.name, name)
		assert.Equal(t, c.waits, waits, c.name)
	}
}
