package aql

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// Offsets in r_debug and link_map, in whose form the runtime lists its code objects for debuggers.
const (
	debugList = 0x08
	linkDelta = 0x00
	linkURI   = 0x08
	linkNext  = 0x18
)

const (
	mostCodeObjects = 16384
	longestURI      = 4 << 10
	largestTable    = 32 << 20
)

// A codeObject is an ELF image that has been loaded for a GPU.
type codeObject struct {
	// delta is added to its symbols' values. They count from 0, so it is also where it starts.
	delta uint64
	uri   uint64 // the address of the text
}

// listCodeObjects follows the list whose head is at debug.
func listCodeObjects(mem safeMemory, debug uint64) (objects []codeObject, err error) {
	var link [linkNext + 8]byte
	if !mem.read(link[:debugList+8], debug) {
		return nil, errors.New("the runtime's list of code objects was not found")
	}
	for at := le.Uint64(link[debugList:]); at != 0; at = le.Uint64(link[linkNext:]) {
		if len(objects) == mostCodeObjects || !mem.read(link[:], at) {
			return objects, errors.New("the runtime's list of code objects is damaged")
		}
		objects = append(objects, codeObject{delta: le.Uint64(link[linkDelta:]), uri: le.Uint64(link[linkURI:])})
	}
	return objects, nil
}

// debugAddress finds the head of that list, or returns 0.
func debugAddress(space *module.Space) uint64 {
	isRuntime, isHIP := module.Named("libhsa-runtime"), module.Named("libamdhip64")
	// The runtime may be linked statically, into HIP or into the program.
	for _, m := range append(append(space.Modules(isRuntime), space.Modules(isHIP)...), space.Executable()) {
		if m == nil {
			continue
		}
		if addr, _, ok := m.Symbol("_amdgpu_r_debug"); ok {
			return addr
		}
	}
	return 0
}

// objectBefore returns the only code object that can hold addr: the last to start at or before it.
func objectBefore(objects []codeObject, addr uint64) (best codeObject) {
	for _, object := range objects {
		if best.delta <= object.delta && object.delta <= addr {
			best = object
		}
	}
	return best
}

// openImage opens "memory://PID#offset=N&size=N" or "file://PATH#offset=N&size=N". root is /proc/PID/root.
func openImage(mem safeMemory, root, uri string) (image io.ReaderAt, done func(), err error) {
	place, fragment, _ := strings.Cut(uri, "#")
	extent, _ := url.ParseQuery(fragment)
	offset, _ := strconv.ParseInt(extent.Get("offset"), 0, 64)
	size, err := strconv.ParseInt(extent.Get("size"), 0, 64)
	if err != nil {
		size = 1 << 40 // the rest of the file
	}
	if strings.HasPrefix(place, "memory://") {
		return io.NewSectionReader(mem, offset, size), func() {}, nil
	}
	name, err := url.PathUnescape(strings.TrimPrefix(place, "file://"))
	if err != nil || !strings.HasPrefix(place, "file:///") {
		return nil, nil, errors.New("that form of address is not known")
	}
	// What the process has mapped is what it loaded, though the file may have been rebuilt since.
	for _, m := range mem.space.Mappings() {
		if m.Path == name && m.Offset <= uint64(offset) && uint64(offset+size) <= m.Offset+m.End-m.Start {
			return io.NewSectionReader(mem, int64(m.Start-m.Offset)+offset, size), func() {}, nil
		}
	}
	if info, err := os.Stat(root + name); err != nil || !info.Mode().IsRegular() {
		return nil, nil, errors.New("the file is gone")
	}
	file, err := os.OpenFile(root+name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return io.NewSectionReader(file, offset, size), func() { _ = file.Close() }, nil
}

// descriptors returns an image's kernels, still mangled, by the values of their descriptors' symbols.
func descriptors(image io.ReaderAt) (names map[uint64]string, err error) {
	file, err := elf.NewFile(image)
	if err != nil {
		return nil, err
	}
	table := file.SectionByType(elf.SHT_DYNSYM)
	if table == nil || int(table.Link) >= len(file.Sections) {
		return nil, elf.ErrNoSymbols
	}
	text := file.Sections[table.Link]
	if max(table.Size, text.Size) > largestTable {
		return nil, fmt.Errorf("its symbols take more than %d MiB", largestTable>>20)
	}
	symbols, err := file.DynamicSymbols()
	names = map[uint64]string{}
	for _, symbol := range symbols {
		if name, ok := strings.CutSuffix(symbol.Name, ".kd"); ok {
			names[symbol.Value] = name
		}
	}
	return names, err
}

// kernelName names the kernel whose descriptor is at addr. It returns "" and no error
// for one in a mapping without code objects, where the runtime keeps its own copy kernels.
func (l *look) kernelName(addr uint64) (string, error) {
	objects, listErr := l.codeObjects()
	object := objectBefore(objects, addr)
	names, err := l.kernelsOf(object)
	if name, ok := names[addr-object.delta]; ok {
		return module.Demangle(name), nil
	}
	if m, mapped := l.mem.space.Find(addr); mapped && object.delta < m.Start {
		return "", listErr
	}
	return "", cmp.Or(listErr, err, fmt.Errorf("no code object has a kernel at %#x", addr))
}

func (l *look) kernelsOf(object codeObject) (map[uint64]string, error) {
	if object.delta == 0 {
		return nil, nil
	}
	uri, err := memory.NewCache(l.mem).CString(object.uri, longestURI)
	if err != nil {
		return nil, err
	}
	key := imageKey{object.delta, uri}
	if names, known := l.images[key]; known {
		return names, nil
	}
	image, done, err := openImage(l.mem, l.dir+"/root", uri)
	if err != nil {
		return nil, fmt.Errorf("the code object %s could not be opened: %w", uri, err)
	}
	defer done()
	names, err := descriptors(image)
	if err != nil {
		return nil, fmt.Errorf("the code object %s could not be read: %w", uri, err)
	}
	l.images[key] = names
	return names, nil
}
