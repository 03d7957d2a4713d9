package usercode

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func machine() Process {
	root := fstest.MapFS{}
	for _, file := range []string{
		"ci/.git/HEAD", "ci/solver.c", "ci/src/shop/__init__.py", "ci/src/shop/cart.py", "ci/datasets/__init__.py", "ci/include/solver.h",
		"ci/.venv/pyvenv.cfg", "env/conda-meta/history", "spack/hdf5/.spack/spec.json", "opt/blas/include/blas.h",
	} {
		root[file] = &fstest.MapFile{}
	}
	return Process{Root: root, WorkDir: "/ci/build"}
}

func python(file string) report.Frame {
	return report.Frame{Language: "python", Module: "/env/bin/python3.12", Function: "step", File: file, Line: 3}
}

func native(module, function, file string) report.Frame {
	f := report.Frame{Module: module, Function: function, File: file}
	if file != "" {
		f.Line = 3
	}
	return f
}

func golang(function, file string) report.Frame {
	return report.Frame{Language: "go", Module: "/ci/test", Function: function, File: file, Line: 3}
}

func marks(p Process, frames ...report.Frame) (users []bool) {
	New(p).Mark(frames)
	for _, f := range frames {
		users = append(users, f.User)
	}
	return users
}

func TestTheUsersCode(t *testing.T) {
	for why, frame := range map[string]report.Frame{
		"a test":                      native("/ci/build/test", "run", "/ci/test.c"),
		"a namespace like Rust's":     native("/ci/build/test", "core::Engine::run", "/ci/engine.cc"),
		"one like GoogleTest's":       native("/ci/build/test", "testing::await_server", "/ci/helpers.cc"),
		"named like Python":           native("/ci/build/python_embed_test", "run", "/ci/test.c"),
		"named like libevent":         native("/ci/build/libeventbus.so", "post", "/ci/bus.c"),
		"a private name":              native("/ci/build/test", "_private", "/ci/test.c"),
		"without lines":               native("/tmp/test", "run", ""),
		"a library of the project":    native("/ci/lib/libsolver.so", "solve", ""),
		"installed from the checkout": native("/env/lib/libsolver.so", "solve", "/ci/solver.c"),
		"installed, with lines":       native("/opt/blas/bin/check", "main", "/gone/check.c"),
		"an extension of the project": native("/env/lib/python3.12/site-packages/shop/_fast.so", "total", ""),
		"a script":                    python("/ci/train.py"),
		"a script elsewhere":          python("/scratch/lib/train.py"),
		"a command of the project":    python("/ci/bin/train"),
		"the project under tox":       python("/ci/.venv/lib/python3.12/site-packages/shop/cart.py"),
		"a Go module without a dot":   golang("harness.wait", "/ci/wait.go"),
	} {
		assert.Equal(t, []bool{true}, marks(machine(), frame), why)
	}
}

func TestOthersCode(t *testing.T) {
	for why, frame := range map[string]report.Frame{
		"Rust's core library":       native("/ci/build/test", "core::ops::function::FnOnce::call_once", "/ci/function.rs"),
		"GoogleTest in the tree":    native("/ci/build/test", "testing::Test::Run", "/ci/third/src/gtest.cc"),
		"no name":                   native("/ci/build/test", "", ""),
		"the system's":              native("/usr/lib/libz.so.1", "inflate", ""),
		"conda's":                   native("/env/lib/libopenblas.so.0", "dgemm", ""),
		"conda's, with lines":       native("/env/lib/openmpi/pml.so", "wait", "/home/conda/feedstock_root/wait.c"),
		"conda's, through ..":       native("/ci/../env/lib/libtorch_cpu.so", "at::mm", ""),
		"Spack's":                   native("/spack/hdf5/lib/libhdf5.so", "H5Fopen", "/tmp/stage/H5F.c"),
		"a prefix without lines":    native("/opt/blas/lib/libblas.so", "dgemm", ""),
		"a system header":           native("/ci/build/test", "lock", "/usr/include/c++/12/mutex"),
		"conda's header":            native("/ci/build/test", "fmt::print", "/env/include/fmt/core.h"),
		"a fetched dependency":      native("/ci/build/test", "absl::Mutex::Lock", "/ci/build/_deps/absl-src/mutex.cc"),
		"a static sanitizer":        native("/ci/build/test", "pthread_mutex_lock", "/build/llvm/compiler-rt/lib/tsan/rtl/posix.cpp"),
		"a static Fortran runtime":  native("/ci/build/test", "_gfortran_st_read", "/build/transfer.c"),
		"a package":                 python("/env/lib/python3.12/site-packages/torch/optim.py"),
		"a package in the checkout": python("/ci/.venv/lib/python3.12/site-packages/numpy/core.py"),
		"a package's namesake":      python("/env/lib/python3.12/site-packages/datasets/load.py"),
		"the standard library":      python("/env/lib/python3.12/threading.py"),
		"a package's command":       python("/ci/.venv/bin/pytest"),
		"a command of pip's":        python("/home/me/.local/bin/torchrun"),
		"generated Python":          python("<string>"),
		"frozen Python":             python("<frozen runpy>"),
		"Go's library":              golang("net/http.Get", "net/http/client.go"),
		"a Go dependency":           golang("golang.org/x/sync/errgroup.(*Group).Wait", "golang.org/x/sync@v0.9.0/errgroup/errgroup.go"),
	} {
		assert.Equal(t, []bool{false}, marks(machine(), frame), why)
	}
}

func TestGoRootIsReadFromTheStack(t *testing.T) {
	assert.Equal(t, []bool{false, true, false}, marks(machine(),
		golang("text/template.Execute", "/go/src/text/template/exec.go"), golang("log.Write", "/ci/log/log.go"), golang("runtime.goexit", "/go/src/runtime/asm.s")))
}

func TestCodeWithoutLinesBesideCodeWithThemWasLinkedIn(t *testing.T) {
	assert.Equal(t, []bool{false, true}, marks(machine(), native("/ci/test", "nanosleep", ""), native("/ci/test", "main", "/ci/test.c")))
}

func TestMineOverridesTheEvidence(t *testing.T) {
	p := machine()
	p.Mine = []string{"/env/lib/python3.12/site-packages/torch", "/env/bin"}
	assert.Equal(t, []bool{true, true, false, false, false}, marks(p,
		python("/env/lib/python3.12/site-packages/torch/optim.py"),
		native("/env/lib/python3.12/site-packages/torch/_C.so", "step", ""),
		python("/env/lib/python3.12/site-packages/torchvision/io.py"),
		python("<string>"),
		native("/env/bin/tool", "lock", "/usr/include/c++/12/mutex")))
}

func TestATypedProgramIsTheUsersUnlessAFileOfTheirsIsThere(t *testing.T) {
	p := machine()
	p.TypedProgram = true
	assert.Equal(t, []bool{true}, marks(p, python("<string>")))
	assert.Equal(t, []bool{false, true, false}, marks(p, python("<string>"), python("/ci/train.py"), python("<string>")))
}

// A deadMount never answers.
type deadMount struct{ asked, released chan struct{} }

func (m deadMount) Open(string) (fs.File, error) {
	m.asked <- struct{}{}
	<-m.released
	return nil, fs.ErrNotExist
}

func TestADeadMountIsAskedOnce(t *testing.T) {
	mount := deadMount{make(chan struct{}, 100), make(chan struct{})}
	defer close(mount.released)
	assert.Equal(t, []bool{true, true}, marks(Process{Root: mount}, native("/nfs/a/lib/liba.so", "a", ""), native("/nfs/b/lib/libb.so", "b", "")))
	<-mount.asked
	assert.Empty(t, mount.asked)
}
