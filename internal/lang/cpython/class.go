package cpython

import (
	"iter"
	"slices"
	"strings"
)

// Fields of a type, counted from the end of the object header.
const (
	typeName       = 8
	typeSize       = 16
	typeFlags      = 152
	typeMembers    = 224
	typeDict       = 248
	typeDictOffset = 272
	typeBases      = 328 // the method resolution order
)

// Bits of a type's flags.
const (
	flagInlineValues = 1 << 2 // from 3.13
	flagManagedDict  = 1 << 4 // from 3.11
	flagHeap         = 1 << 9
	flagInt          = 1 << 24
	flagList         = 1 << 25
	flagTuple        = 1 << 26
	flagDict         = 1 << 29
	flagType         = 1 << 31
)

const (
	maxBases = 64
	// maxAttributes bounds those of one instance.
	maxAttributes = 512
)

// A class is a type object. That of an object that cannot be read has no name.
type class struct {
	addr  uint64
	name  string
	flags uint64

	// The rest is read when it is first needed.
	r       *reader
	loaded  bool
	bases   []uint64 // itself first
	lineage []string // their names, with their modules
	slots   []slot
	// awaitable marks a lock, queue, event, future or the like, and container what holds other objects.
	awaitable, container bool
}

// A slot is an attribute at a fixed place in the instance.
type slot struct {
	name   string
	offset uint64
}

// classOf leaves the reader's failed flag alone: anything may be asked for its class.
func (r *reader) classOf(object uint64) *class {
	failed := r.failed
	c := r.classAt(r.word(object + r.header - 8))
	r.failed = failed
	return c
}

func (r *reader) classAt(addr uint64) *class {
	c := r.types[addr]
	if c == nil {
		c = &class{addr: addr, r: r}
		if metaclass := r.word(addr + r.header - 8); r.word(metaclass+r.header+typeFlags)&flagType != 0 {
			c.name, _ = r.mem.CString(r.word(addr+r.header+typeName), 128)
			c.flags = r.word(addr + r.header + typeFlags)
		}
		r.types[addr] = c
	}
	return c
}

func (c *class) load() *class {
	if c.loaded || c.name == "" {
		return c
	}
	r, order := c.r, c.r.word(c.addr+c.r.header+typeBases)
	c.loaded, c.bases = true, r.array(order+r.tupleItems, r.size(order), maxBases)
	for _, addr := range c.bases {
		base := r.classAt(addr)
		name := base.name
		if base.flags&flagHeap != 0 && !strings.Contains(name, ".") {
			name = r.name(r.namespace(r.word(addr + r.header + typeDict))["__module__"]) + "." + name
		}
		c.lineage = append(c.lineage, name)
		c.slots = append(c.slots, r.slotsOf(addr)...)
	}
	c.awaitable = c.is(awaitableClasses...)
	c.container = c.flags&(flagList|flagTuple|flagDict) != 0 || c.is("set", "collections.deque") || c.is(queueClasses...)
	return c
}

// slotsOf reads the PyMemberDefs of a type that hold objects.
func (r *reader) slotsOf(typ uint64) (slots []slot) {
	const size, optionalObject, requiredObject = 40, 6, 16
	first := r.word(typ + r.header + typeMembers)
	for at := first; at < first+size*maxAttributes && r.word(at) != 0; at += size {
		if kind := r.int32(at + 8); kind == optionalObject || kind == requiredObject {
			name, _ := r.mem.CString(r.word(at), 128)
			slots = append(slots, slot{name, r.word(at + 16)})
		}
	}
	return slots
}

// is reports whether the class is, or derives from, one of the named, such as "queue.Queue".
func (c *class) is(names ...string) bool {
	return slices.ContainsFunc(c.load().lineage, func(name string) bool { return slices.Contains(names, name) })
}

// shortName leaves out the module.
func (c *class) shortName() string { return c.name[strings.LastIndexByte(c.name, '.')+1:] }

// member returns an attribute of the class itself, such as a method.
func (c *class) member(name string) uint64 {
	r := c.r
	for _, base := range c.load().bases {
		if value := r.namespace(r.word(base + r.header + typeDict))[name]; value != 0 {
			return value
		}
	}
	return 0
}

func (r *reader) isInstance(object uint64, classes ...string) bool {
	return r.classOf(object).is(classes...)
}

// attribute follows a path of attributes as Python would, but runs no property. It gives 0 for a missing one.
func (r *reader) attribute(object uint64, path ...string) uint64 {
	for _, name := range path {
		object = r.ownOrInherited(object, name)
	}
	return object
}

func (r *reader) ownOrInherited(object uint64, name string) uint64 {
	c := r.classOf(object)
	switch {
	case c.flags&flagType != 0:
		return r.classAt(object).member(name)
	case c.is("module"):
		return r.namespace(r.word(object + r.header))[name]
	}
	for field, value := range r.fields(object) {
		if field == name {
			return value
		}
	}
	if member := c.member(name); r.typeOf(member) != "member_descriptor" { // or else the slot is empty
		return member
	}
	return 0
}

// fields yields an instance's own attributes.
func (r *reader) fields(object uint64) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		c := r.classOf(object).load()
		for _, s := range c.slots {
			if value := r.word(object + s.offset); value != 0 && !yield(s.name, value) {
				return
			}
		}
		dict, values := r.storage(object, c)
		entries := r.entries(dict, maxAttributes)
		if values != 0 {
			entries = r.table(r.word(c.addr+r.sharedKeys), values, maxAttributes)
		}
		for key, value := range entries {
			if !yield(r.name(key), value) {
				return
			}
		}
	}
}

// storage returns an instance's dict, or the bare values that stand in for it until it is asked for.
func (r *reader) storage(object uint64, c *class) (dict, values uint64) {
	if r.minor < 11 || c.flags&flagManagedDict == 0 {
		if offset := r.word(c.addr + r.header + typeDictOffset); int64(offset) > 0 {
			dict = r.word(object + offset)
		}
		return dict, 0
	}
	if freeThreaded := r.header > 16; freeThreaded {
		dict = r.word(object - 8)
	} else {
		dict = r.word(object - 24)
	}
	switch {
	case r.minor == 11:
		values = r.word(object - 32)
	case r.minor == 12 && dict&1 != 0:
		dict, values = 0, dict+1
	case r.minor >= 13 && c.flags&flagInlineValues != 0:
		inline := object + r.word(c.addr+r.header+typeSize)
		if valid := r.byte(inline+3) != 0; valid {
			values = inline
		}
	}
	return dict, values
}
