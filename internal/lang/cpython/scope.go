package cpython

import (
	"slices"
	"strings"
)

const (
	// maxValueStack bounds the slots of a frame's value stack that are looked at.
	maxValueStack = 64
	// maxBlocks is how deeply Python lets blocks nest.
	maxBlocks = 40
	// referenceTags are the bits of a frame's slot that are no part of the address.
	referenceTags = 3
)

// A scope is a call, with what its names stand for. It may be one that is yet to be made.
type scope struct {
	frame
	*program
	values  []uint64 // of the program's variables; 0 where unknown
	globals uint64
	// place is the module and the bare function, such as "threading.wait".
	place, module string
}

func (r *reader) scopeOf(f frame) *scope {
	s := &scope{frame: f, program: r.program(f.code), globals: r.word(f.addr + r.frame.globals)}
	s.values = r.array(f.addr+r.frame.variables, uint64(len(s.variables)), len(s.variables))
	for i, value := range s.values {
		s.values[i] = r.outOfCell(value &^ referenceTags)
	}
	s.module = r.moduleOf(s.globals)
	s.place = s.module + "." + bareName(r.function(f.code).name)
	return s
}

func bareName(qualified string) string { return qualified[strings.LastIndexByte(qualified, '.')+1:] }

// moduleOf returns the name of a module, which is the first of its globals.
func (r *reader) moduleOf(globals uint64) string {
	for key, value := range r.entries(globals, 1) {
		if r.name(key) == "__name__" {
			return r.name(value)
		}
	}
	return ""
}

// scopeOfCall is that of a call of a function, in which only self and the closure are known. self may be 0.
func (r *reader) scopeOfCall(function, self uint64) *scope {
	s := &scope{program: r.program(r.word(function + r.functionCode)), globals: r.attribute(function, "__globals__")}
	s.values = make([]uint64, len(s.variables))
	if s.arguments > 0 && len(s.values) > 0 {
		s.values[0] = self
	}
	cells := r.items(r.attribute(function, "__closure__"), len(s.values))
	for i, cell := range cells {
		s.values[len(s.values)-len(cells)+i] = r.outOfCell(cell)
	}
	return s
}

func (r *reader) outOfCell(object uint64) uint64 {
	if r.typeOf(object) == "cell" {
		return r.word(object + r.header)
	}
	return object
}

// local returns a variable's value, or 0. Up to 3.10, an argument that is also a cell has two slots.
func (s *scope) local(name string) uint64 {
	for i, variable := range slices.Backward(s.variables) {
		if variable == name && i < len(s.values) {
			return s.values[i]
		}
	}
	return 0
}

// root returns the object that a use starts from, or 0.
func (r *reader) root(s *scope, u use) uint64 {
	switch {
	case u.global != "":
		return r.namespace(s.globals)[u.global]
	case u.variable >= 0 && u.variable < len(s.values):
		return s.values[u.variable]
	}
	return 0
}

// method reads a use as that of a method, which may also have been bound before and kept in a variable.
// value is what the whole use stands for. Without attributes there is no receiver.
func (r *reader) method(s *scope, u use) (receiver uint64, name string, value uint64) {
	value = r.root(s, u)
	for _, name = range u.path {
		receiver, value = value, r.attribute(value, name)
	}
	if self, bound := r.bound(value); self != 0 {
		return self, bound, value
	}
	return receiver, name, value
}

// bound returns the receiver and the name of a bound method, or 0.
func (r *reader) bound(object uint64) (self uint64, name string) {
	switch r.typeOf(object) {
	case "method":
		return r.word(object + r.header + 8), r.callableName(r.word(object + r.header))
	case "builtin_function_or_method", "builtin_method":
		name, _ = r.mem.CString(r.word(r.word(object+r.header)), 64)
		return r.word(object + r.header + 8), name
	}
	return 0, ""
}

// callableName names a function, or a method of a built-in type.
func (r *reader) callableName(object uint64) string {
	switch r.typeOf(object) {
	case "function":
		return bareName(r.function(r.word(object + r.functionCode)).name)
	case "method_descriptor":
		return r.name(r.attribute(object, "__name__"))
	}
	return ""
}

// valueStack returns the slots of a frame's value stack. How many are in use is not recorded while it runs.
func (r *reader) valueStack(s *scope) []uint64 {
	slots := r.array(r.stackBase(s), uint64(r.int32(s.code+r.code.stackSize)), maxValueStack)
	for i := range slots {
		slots[i] &^= referenceTags
	}
	return slots
}

func (r *reader) stackBase(s *scope) uint64 {
	return s.addr + r.frame.variables + 8*uint64(len(s.variables))
}

// contexts returns the objects of the with blocks that a frame is inside. Each such
// block keeps its __exit__ on the value stack, at the depth that its handler unwinds to.
func (r *reader) contexts(s *scope) (managers []uint64) {
	for _, depth := range r.handlerDepths(s) {
		if depth < 1 {
			continue
		}
		top := r.stackBase(s) + 8*uint64(depth-1)
		self, name := r.bound(r.word(top) &^ referenceTags)
		if r.minor >= 14 && depth >= 2 { // the method and its receiver have a slot each
			self, name = r.word(top)&^referenceTags, r.callableName(r.word(top-8)&^referenceTags)
		}
		// A class may say __exit__ = release.
		exits := name == "__exit__" || name == "__aexit__" || name == "release"
		if exits && !slices.Contains(managers, self) {
			managers = append(managers, self)
		}
	}
	return managers
}

// handlerDepths returns the depth of the value stack for each handler around a frame's instruction that may be a with block's.
func (r *reader) handlerDepths(s *scope) (depths []int) {
	if r.minor <= 10 {
		const blockSize, blockDepth = 12, 8
		count := s.addr + r.frame.instruction + 8
		for i := range uint64(min(uint32(r.int32(count)), maxBlocks)) {
			depths = append(depths, r.int32(count+8+i*blockSize+blockDepth))
		}
		return depths
	}
	// The table has only the innermost handler. The next one out is the handler of that handler's code.
	table := r.data(r.word(s.code+r.code.handlers), maxLineTable)
	for offset, n := s.offset, 0; n < 3*maxBlocks; n++ {
		h, found := handlerAt(table, offset)
		if !found {
			break
		}
		if h.keepsOffset {
			depths = append(depths, h.depth)
		}
		offset = h.target
	}
	return depths
}

// A handler is an entry of the exception table of 3.11 and later.
type handler struct {
	target, depth int
	// keepsOffset is set for a with block, and not for an await, which may be that of __aenter__.
	keepsOffset bool
}

func handlerAt(table []byte, offset int) (handler, bool) {
	// A number is groups of six bits, highest first.
	number := func() (n int) {
		for more := true; more && len(table) > 0; table = table[1:] {
			n, more = n<<6|int(table[0]&0x3f), table[0]&0x40 != 0
		}
		return n
	}
	for len(table) > 0 {
		start, size, target, depth := 2*number(), 2*number(), 2*number(), number()
		if start <= offset && offset < start+size {
			return handler{target, depth >> 1, depth&1 != 0}, true
		}
	}
	return handler{}, false
}
