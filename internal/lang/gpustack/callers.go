package gpustack

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// HostStub reports whether frames[i] is code that a compiler generates to launch a kernel.
// nvcc's stub bears the kernel's own name and line, and calls one that holds that name.
func HostStub(frames []report.Frame, i int) bool {
	const mark = "__device_stub_"
	if strings.Contains(frames[i].Function, mark) {
		return true
	}
	if i == 0 || !strings.Contains(frames[i-1].Function, mark) {
		return false
	}
	stub, name := bareName(frames[i-1].Function), bareName(frames[i].Function)
	name = name[strings.LastIndex(name, ":")+1:]
	holdsMangledName := strings.Contains(stub, mark+"_Z") && strings.Contains(stub, strconv.Itoa(len(name))+name)
	return holdsMangledName || strings.HasSuffix(stub, "__wrapper"+mark+name)
}

// InCallback reports whether t is one of HIP's or CUDA's own threads, and runs a function of the program's.
func InCallback(t report.Thread) bool {
	root := len(t.Frames) - 1
	for root >= 0 && isSystem(t.Frames[root]) {
		root--
	}
	if root < 0 || !slices.Contains([]string{hip, rocr, cuda}, runtimeOfFile(t.Frames[root].Module)) {
		return false
	}
	return !ownThread(t.Frames)
}
