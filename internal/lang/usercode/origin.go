package usercode

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/stall"
)

// An origin says how a file came to be where it is.
type origin int

const (
	loose     origin = iota // nothing speaks of an installation
	installed               // it is in a prefix outside the working folder, as "make install" leaves one
	packaged                // a package manager put it there
)

var (
	// distributionFolders belong to the system's package manager, or to a vendor's.
	distributionFolders = []string{
		"/usr/lib/", "/usr/lib32/", "/usr/lib64/", "/usr/libexec/", "/usr/bin/", "/usr/sbin/", "/usr/include/", "/usr/share/",
		"/lib/", "/lib32/", "/lib64/", "/bin/", "/sbin/", "/usr/local/cuda", "/opt/rocm", "/nix/store/", "/gnu/store/", "/snap/", "[", "/memfd:",
	}
	// downloadFolders are where the package managers of languages keep what they fetch.
	downloadFolders = []string{
		"/.cargo/registry/", "/.cargo/git/", "/rustc/", "/usr/src/rustc-", "/rust/deps/", "/node_modules/", "/.conan/data/", "/.conan2/p/", "/vcpkg_installed/", "/_deps/",
	}
	// prefixFolders are those into which software is installed.
	prefixFolders = []string{"bin", "sbin", "lib", "lib64", "libexec", "include"}
	// receipts are what conda, venv, Spack, EasyBuild and Homebrew leave at the top of a prefix.
	receipts = []string{"conda-meta", "pyvenv.cfg", ".spack", "easybuild", "INSTALL_RECEIPT.json"}
)

func (j *Judge) originOf(file string) origin {
	o, known := j.origins[file]
	if !known {
		o = j.findOrigin(file)
		j.origins[file] = o
	}
	return o
}

func (j *Judge) findOrigin(file string) origin {
	file = path.Clean(file)
	if o, ok := j.pythonOrigin(file); ok {
		return o
	}
	if hasAnyPrefix(file, distributionFolders) || containsAny(file, downloadFolders) {
		return packaged
	}
	result := loose
	for dir := path.Dir(file); path.IsAbs(dir) && dir != "/"; dir = path.Dir(dir) {
		prefix, name := path.Split(dir)
		// conda's compilers keep their headers and libraries in a folder named after the target.
		if !slices.Contains(prefixFolders, name) && !strings.Contains(name, "-conda-") {
			continue
		}
		if slices.ContainsFunc(receipts, func(receipt string) bool { return j.disk.exists(prefix + receipt) }) {
			return packaged
		}
		if j.disk.exists(prefix+"include") && !j.disk.inWork(file) {
			result = installed
		}
	}
	return result
}

// pythonOrigin judges a file of Python's standard library or of an installed package. ok is false for any other.
func (j *Judge) pythonOrigin(file string) (o origin, ok bool) {
	for _, folder := range []string{"/site-packages/", "/dist-packages/"} {
		if i := strings.LastIndex(file, folder); i >= 0 {
			if site, inside := file[:i+len(folder)], file[i+len(folder):]; j.hasSources(site, inside) {
				return loose, true
			}
			return packaged, true
		}
	}
	return packaged, strings.Contains(file, "/lib/python3") || strings.Contains(file, "/lib64/python3")
}

// hasSources reports whether an installed package is the project in the working folder, as under tox or after "pip install .".
func (j *Judge) hasSources(site, inside string) bool {
	entry, _, isPackage := strings.Cut(inside, "/")
	if isPackage {
		entry += "/__init__.py"
	}
	for _, work := range j.disk.work() {
		if isUnder(work+"/", path.Clean(site)) {
			return false
		}
		for _, layout := range []string{"", "src", "python"} {
			if !j.disk.exists(path.Join(work, layout, entry)) {
				continue
			}
			// A folder of the user's may only share its name with the package.
			if path.Ext(inside) != ".py" || j.disk.exists(path.Join(work, layout, inside)) {
				return true
			}
		}
	}
	return false
}

// probeTime bounds one look at a file, which may lie on a dead mount.
const probeTime = 250 * time.Millisecond

// A disk answers questions about a process's files, each once.
type disk struct {
	root    fs.FS // nil once a look has stalled
	workDir string
	folders []string // what work found
	found   map[string]bool
}

func (d *disk) exists(file string) bool {
	found, known := d.found[file]
	if known || d.root == nil {
		return found
	}
	root := d.root
	found, answered := stall.Within(probeTime, func() bool {
		_, err := fs.Stat(root, strings.TrimPrefix(path.Clean(file), "/"))
		return err == nil
	})
	if !answered {
		d.root = nil
	}
	if d.found == nil {
		d.found = map[string]bool{}
	}
	d.found[file] = found
	return found
}

// work returns the working folder, and the top of the checkout that it is in.
func (d *disk) work() []string {
	dir := d.workDir
	if d.folders != nil || !path.IsAbs(dir) || dir == "/" {
		return d.folders
	}
	d.folders = []string{dir}
	for top := dir; top != "/"; top = path.Dir(top) {
		if d.exists(top + "/.git") {
			d.folders = slices.Compact(append(d.folders, top))
			break
		}
	}
	return d.folders
}

func (d *disk) inWork(file string) bool {
	return !path.IsAbs(file) || slices.ContainsFunc(d.work(), func(folder string) bool { return isUnder(file, folder) })
}

func isUnder(file, folder string) bool {
	rest, ok := strings.CutPrefix(file, strings.TrimSuffix(folder, "/"))
	return ok && strings.HasPrefix(rest, "/")
}
