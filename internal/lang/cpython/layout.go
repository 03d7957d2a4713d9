package cpython

import (
	"encoding/binary"
	"errors"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// A layout holds the offsets of the fields that are read. They are the same on
// amd64 and arm64, since none of them comes after a pthread type.
type layout struct {
	minor int

	// runtime.gil is the GIL itself, which 3.12 moved behind the pointer interp.gil.
	runtime struct{ interpreters, gil uint64 }
	interp  struct{ next, threads, sysdict, gil uint64 }
	gil     struct{ holder, locked uint64 }
	// A PyThreadState has cframe up to 3.12, and frame up to 3.10 and from 3.13.
	state  struct{ next, interp, frame, cframe, rootCFrame, pthread, nativeID uint64 }
	cframe struct{ frame, previous uint64 }
	// frame.copy and code.copies exist where each thread has its own bytecode.
	frame struct{ previous, code, instruction, owner, copy, globals, variables, top uint64 }
	code  struct {
		file, name, lines, firstLine, bytecode, copies   uint64
		names, variables, arguments, stackSize, handlers uint64
		// original leads to the bytecode as it was compiled. From 3.11 it is kept only once it was asked for.
		original uint64
	}
	// sharedKeys is where a class keeps the names of its instances' attributes.
	sharedKeys, tupleItems, functionCode, generatorFrame, futureState, taskAwaited uint64

	// header is the size of PyObject. The fields of the basic types are counted from its end.
	header uint64
	// str has the sizes of the two headers, and the first bit of a string's kind in its state.
	str struct{ ascii, compact, kindBit uint64 }
}

func layoutOf(v version, runtime uint64, mem *memory.Cache) (layout, error) {
	switch {
	case v.major != 3 || v.minor < oldestMinor || v.minor > newestMinor:
		return layout{}, errors.New("this version is not supported")
	case v.unstable:
		return layout{}, errors.New("an alpha or beta is not supported")
	case runtime == 0:
		return layout{}, errors.New("this build does not export _PyRuntime")
	case v.minor < 13:
		return fixedLayout(v.minor), nil
	}
	table, err := mem.Bytes(runtime, debugOffsetsSize)
	if err != nil {
		return layout{}, err
	}
	return publishedLayout(v.minor, table)
}

// fixedLayout covers the versions that do not describe themselves.
func fixedLayout(minor int) layout {
	// pick chooses among the values for 3.9, 3.10, 3.11 and 3.12.
	pick := func(values ...uint64) uint64 { return values[minor-oldestMinor] }
	l := layout{minor: minor, header: 16}
	l.runtime.interpreters = pick(32, 32, 40, 40)
	l.runtime.gil = pick(352, 352, 360, 0)
	l.interp.threads = pick(8, 8, 16, 72)
	l.interp.sysdict = pick(872, 872, 904, 352)
	l.interp.gil = pick(0, 0, 0, 384)
	l.gil.holder, l.gil.locked = 8, 16
	l.state.next, l.state.interp = 8, 16
	l.state.frame = pick(24, 24, 0, 0)
	l.state.cframe = pick(0, 48, 56, 56)
	l.state.rootCFrame = pick(0, 264, 336, 272)
	l.state.pthread = pick(176, 176, 152, 136)
	l.state.nativeID = pick(0, 0, 160, 144)
	l.cframe.frame = pick(0, 0, 8, 0)
	l.cframe.previous = pick(0, 8, 16, 8)
	l.frame.previous = pick(24, 24, 48, 8)
	l.frame.code = pick(32, 32, 32, 0)
	l.frame.instruction = pick(104, 96, 56, 56)
	l.frame.owner = pick(0, 0, 69, 70)
	l.frame.variables = pick(360, 352, 72, 72)
	l.code.file = pick(104, 104, 112, 112)
	l.code.name = pick(112, 112, 128, 128)
	l.code.lines = pick(120, 120, 136, 136)
	l.code.firstLine = pick(40, 40, 72, 68)
	l.code.bytecode = pick(0, 0, 184, 192)
	l.str.ascii = pick(48, 48, 48, 40)
	l.str.compact = pick(72, 72, 72, 56)
	l.str.kindBit = 2
	l.addObjects()
	return l
}

// addObjects fills in the fields that no version publishes, or only the latest.
func (l *layout) addObjects() {
	// pick chooses among the values for 3.9 to 3.15.
	pick := func(values ...uint64) uint64 { return values[l.minor-oldestMinor] }
	// field does so for a field of an object, whose header is longer in a free-threaded build.
	field := func(values ...uint64) uint64 { return pick(values...) - 16 + l.header }
	l.frame.globals = pick(48, 48, 8, 24, 24, 24, 24)
	l.frame.top = pick(72, 80, 64, 64, 64, 64, 64)
	l.code.names = field(64, 64, 32, 32, 32, 32, 32)
	l.code.variables = field(72, 72, 96, 96, 96, 96, 96)
	l.code.arguments = field(16, 16, 56, 52, 52, 52, 52)
	l.code.stackSize = field(32, 32, 68, 64, 64, 64, 64)
	l.code.original = field(48, 48, 152, 152, 160, 160, 160)
	l.code.handlers = l.header + 24
	l.sharedKeys = field(864, 872, 872, 880, 880, 880, 888)
	l.tupleItems = field(24, 24, 24, 24, 24, 32, 32)
	l.functionCode = field(16, 48, 48, 48, 48, 48, 48)
	l.generatorFrame = field(16, 16, 80, 72, 72, 72, 72)
	l.futureState = field(80, 88, 88, 88, 96, 104, 104)
	l.taskAwaited = field(144, 152, 128, 128, 112, 120, 120)
}

// debugOffsetsSize covers all that publishedLayout reads.
const debugOffsetsSize = 96 * 8

// publishedLayout reads the _Py_DebugOffsets with which _PyRuntime starts. The
// table is an array of words whose order is fixed within a minor version.
func publishedLayout(minor int, table []byte) (layout, error) {
	if len(table) < debugOffsetsSize || string(table[:8]) != "xdebugpy" {
		return layout{}, errors.New("its table of offsets is missing")
	}
	var largest uint64
	// pick takes a field's place in the table of 3.13, 3.14 and 3.15.
	pick := func(places ...int) uint64 {
		offset := binary.LittleEndian.Uint64(table[8*places[minor-13]:])
		largest = max(largest, offset)
		return offset
	}
	l := layout{minor: minor}
	l.runtime.interpreters = pick(5, 5, 5)
	l.interp.next = pick(8, 8, 8)
	l.interp.threads = pick(9, 9, 9)
	l.interp.sysdict = pick(12, 13, 13)
	l.interp.gil = pick(14, 15, 15)
	gil := pick(15, 16, 16) // the next two are offsets in the interpreter, like this one
	l.gil.locked = pick(17, 18, 18) - gil
	l.gil.holder = pick(18, 19, 19) - gil
	l.state.next = pick(21, 24, 24)
	l.state.interp = pick(22, 25, 25)
	l.state.frame = pick(23, 26, 26)
	l.state.pthread = pick(24, 27, 30)
	l.state.nativeID = pick(25, 28, 31)
	l.frame.previous = pick(29, 32, 40)
	l.frame.code = pick(30, 33, 41)
	l.frame.instruction = pick(31, 34, 42)
	l.frame.owner = pick(33, 36, 44)
	l.frame.variables = pick(32, 35, 43)
	l.code.file = pick(35, 40, 48)
	l.code.name = pick(37, 42, 50)
	l.code.lines = pick(38, 43, 51)
	l.code.firstLine = pick(39, 44, 52)
	l.code.bytecode = pick(43, 48, 56)
	l.header = pick(44, 50, 58)
	l.str.ascii = pick(70, 80, 92)
	l.str.compact = l.str.ascii + 16
	l.str.kindBit = 2
	if freeThreaded := pick(2, 2, 2) != 0; freeThreaded && minor >= 14 {
		l.frame.copy = pick(0, 38, 46)
		l.code.copies = pick(0, 49, 57)
		l.str.kindBit = 8
	}
	if largest > 1<<20 || l.gil.locked > 64 || l.gil.holder > 64 || l.header < 16 {
		return layout{}, errors.New("its table of offsets is damaged")
	}
	l.addObjects()
	return l, nil
}
