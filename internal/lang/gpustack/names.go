// Package gpustack tells from a thread's stack what it is doing in a GPU
// runtime: waiting for the GPU, idling as one of the runtime's own threads, or
// stuck in the driver.
package gpustack

import (
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// The runtimes.
const (
	hip      = "HIP"
	rocr     = "ROCr"
	cuda     = "CUDA"
	nccl     = "NCCL"
	rccl     = "RCCL"
	rocshmem = "rocSHMEM"
	nvshmem  = "NVSHMEM"
	// mathLibrary stands for a library above the runtime, whose calls name no kind of wait.
	mathLibrary = "library"
)

// A library is known by its files or, when it is linked statically, by its names.
type library struct {
	runtime string
	// files are patterns for a file's name up to the first dot or hyphen.
	files []string
	// names are patterns for functions. A capital must follow an API's prefix,
	// as in hipMalloc, so that hip_simple_check stays the user's.
	names []string
}

var libraries = [...]library{
	{hip, []string{"libamdhip64", "libamdocl64", "libhiprtc", "libamd_comgr"},
		[]string{"hip[A-Z]*", "ihip[A-Z]*", "__hip[A-Z]*", "hip::*", "amd::*", "roc::*"}},
	{rocr, []string{"libhsa", "libhsakmt", "libdrm_amdgpu", "librocm", "librocprofiler", "libroctracer64"},
		[]string{"rocr::*", "hsa_*", "hsaKmt*", "hsakmt_*", "kmtIoctl"}},
	{cuda, []string{"libcuda", "libcudart", "libcudadebugger", "libnvidia", "libnvrtc", "libnvJitLink", "libcupti"},
		[]string{"cuda[A-Z]*", "cuCtx[A-Z]*", "cuStream[A-Z]*", "cuEvent[A-Z]*", "cuMem*", "cuLaunch[A-Z]*",
			"__cuda[A-Z]*", "__cudart*", "cudart::*", "libcudart_static_*"}},
	{nccl, []string{"libnccl"}, []string{"nccl[A-Z]*", "pnccl[A-Z]*"}},
	{rccl, []string{"librccl"}, nil},
	{rocshmem, []string{"librocshmem"}, []string{"rocshmem::*", "rocshmem_*"}},
	{nvshmem, []string{"libnvshmem*", "nvshmem_*"}, []string{"nvshmem_*", "nvshmem[ix]_*"}},
	{mathLibrary, []string{
		"libcublas*", "libcudnn*", "libcufft*", "libcusolver*", "libcusparse*", "libcurand",
		"librocblas", "libhipblas*", "libMIOpen", "librocfft", "libhipfft", "librocsolver", "libhipsolver",
		"librocsparse", "libhipsparse*", "librocrand", "libhiprand",
	}, nil},
}

// Runtime reports whether f belongs to a GPU runtime or a collective library.
func Runtime(f report.Frame) bool { return runtimeOf(f) != "" }

// RuntimeFile reports whether the file at that path is a GPU runtime or a collective library.
func RuntimeFile(path string) bool { return runtimeOfFile(path) != "" }

func runtimeOf(f report.Frame) string {
	if f.Language != "" {
		return ""
	}
	if runtime := runtimeOfFile(f.Module); runtime != "" {
		return runtime
	}
	name := bareName(f.Function)
	// Users name their own functions cudaCheck or hipAssert too. Theirs come
	// with a source file, which a vendor's static library lacks.
	if f.File != "" && !vendorSource(f.File) && findCall(name) == nil {
		return ""
	}
	if matchAny([]string{"hip[A-Z]*_*", "cu[A-Z]*_*", "cuda[A-Z]*_*", "nccl[A-Z]*_*"}, name) { // no API is spelled so
		return ""
	}
	for _, l := range &libraries {
		if matchAny(l.names, name) {
			return l.runtime
		}
	}
	return ""
}

func runtimeOfFile(module string) string {
	stem := fileStem(module)
	for _, l := range &libraries {
		if matchAny(l.files, stem) {
			return l.runtime
		}
	}
	return ""
}

// fileStem drops a library's folder, its version and the hash that a Python wheel adds.
func fileStem(module string) string {
	name := path.Base(module)
	if end := strings.IndexAny(name, ".-"); end >= 0 {
		return name[:end]
	}
	return name
}

func vendorSource(file string) bool {
	return matchAny([]string{"cuda_runtime*.h", "device_functions.h", "hip_runtime*.h", "amd_hip_*.h"}, path.Base(file)) ||
		slices.ContainsFunc([]string{"/hipamd/", "/rocclr/", "/hsa-runtime/", "/libhsakmt/", "nccl/src/", "rccl/src/", "shmem/src/"},
			func(folder string) bool { return strings.Contains(file, folder) })
}

// bareName reduces a demangled function to its qualified name: no return type,
// template arguments, parameters, symbol version, clone suffix or API variant.
func bareName(function string) string {
	function = strings.ReplaceAll(function, "(anonymous namespace)::", "")
	name := make([]byte, 0, 64)
	depth := 0
scan:
	for i := range len(function) {
		switch c := function[i]; {
		case c == '<':
			depth++
		case c == '>':
			depth--
		case depth > 0:
		case c == '(' || c == '@' || c == '.' || c == '[' || strings.HasPrefix(function[i:], " ["):
			break scan
		case c == ' ':
			name = name[:0]
		default:
			name = append(name, c)
		}
	}
	bare := string(name)
	for _, suffix := range [...]string{"_spt", "_ptsz", "_ptds", "_v2", "_v3", "_common", "_impl"} {
		bare = strings.TrimSuffix(bare, suffix)
	}
	return bare
}

// matchAny reports whether the whole of name fits one of the shell patterns.
func matchAny(patterns []string, name string) bool {
	for _, pattern := range patterns {
		if name == "" || (name[0] != pattern[0] && pattern[0] != '*') {
			continue
		}
		if ok, _ := path.Match(pattern, name); ok {
			return true
		}
	}
	return false
}

// matchScoped is like [matchAny], but lets any namespaces precede a pattern.
func matchScoped(patterns []string, name string) bool {
	for ok := true; ok; _, name, ok = strings.Cut(name, "::") {
		if matchAny(patterns, name) {
			return true
		}
	}
	return false
}
