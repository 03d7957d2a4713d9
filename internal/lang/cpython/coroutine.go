package cpython

import "slices"

// maxAwaits bounds a chain of coroutines that await each other.
const maxAwaits = 256

// suspended returns the calls of a generator or coroutine that is not running, innermost first.
func (r *reader) suspended(generator uint64) (scopes []*scope) {
	for len(scopes) < maxAwaits {
		f, ok := r.suspendedFrame(generator)
		if !ok {
			break
		}
		s := r.scopeOf(f)
		scopes, generator = append(scopes, s), r.delegate(s)
	}
	slices.Reverse(scopes)
	return scopes
}

// frameOf returns the address of the frame of a generator or coroutine, or 0 for any other object.
func (r *reader) frameOf(generator uint64) uint64 {
	switch r.typeOf(generator) {
	case "coroutine_wrapper", "async_generator_asend", "async_generator_athrow":
		generator = r.word(generator + r.header)
	}
	switch r.typeOf(generator) {
	case "generator", "coroutine", "async_generator":
		if r.minor <= 10 {
			return r.word(generator + r.generatorFrame)
		}
		return generator + r.generatorFrame
	}
	return 0
}

func (r *reader) suspendedFrame(generator uint64) (f frame, ok bool) {
	addr := r.frameOf(generator)
	if addr == 0 || !r.isSuspended(addr) {
		return f, false
	}
	r.failed = false
	if r.minor <= 10 {
		f = r.frameObject(addr)
	} else {
		f, _ = r.readFrame(addr)
	}
	return f, !r.failed && r.typeOf(f.code) == "code"
}

// isSuspended takes a generator's frame. One that has yet to begin counts.
func (r *reader) isSuspended(frame uint64) bool {
	const (
		stateIn310  = 108 // in the frame
		stateBefore = 5   // from 3.11, in the generator around it
		executing15 = 4
	)
	switch r.minor {
	case 9:
		return r.word(frame+r.frame.top) != 0
	case 10:
		return int8(r.byte(frame+stateIn310)) < 0
	case 15:
		return r.byte(frame-stateBefore) < executing15
	}
	return int8(r.byte(frame-stateBefore)) < 0
}

// delegate returns the generator or coroutine that a suspended frame awaits or yields from, or 0.
func (r *reader) delegate(s *scope) uint64 {
	var end uint64 // of the part of the value stack that is in use
	switch top := s.addr + r.frame.top; r.minor {
	case 10:
		end = r.stackBase(s) + 8*uint64(r.int32(top))
	case 11, 12, 13:
		end = s.addr + r.frame.variables + 8*uint64(r.int32(top))
	default:
		end = r.word(top)
	}
	slots := uint64(1)
	if r.minor >= 15 { // an index or a null lies on top of it
		slots = 2
	}
	for at := end - 8; at >= max(r.stackBase(s), end-8*slots) && at < end; at -= 8 {
		if object := r.word(at) &^ referenceTags; r.frameOf(object) != 0 {
			return object
		}
	}
	return 0
}
