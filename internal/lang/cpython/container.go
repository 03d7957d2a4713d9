package cpython

import "iter"

// entries yields the keys and values of a dict, among its first limit entries.
func (r *reader) entries(dict uint64, limit int) iter.Seq2[uint64, uint64] {
	if r.classOf(dict).flags&flagDict == 0 {
		return func(func(uint64, uint64) bool) {}
	}
	return r.table(r.word(dict+r.header+16), r.word(dict+r.header+24), limit)
}

// table yields the entries of a PyDictKeysObject. Where instances share it, each has its own values.
func (r *reader) table(keys, values uint64, limit int) iter.Seq2[uint64, uint64] {
	return func(yield func(key, value uint64) bool) {
		first, count, stride := r.keyEntries(keys)
		if values != 0 && r.minor >= 13 { // they follow their capacity and some flags
			count, values = min(count, uint64(r.byte(values))), values+8
		}
		for i := range min(count, uint64(limit)) {
			// An entry ends with its key and its value.
			end := first + (i+1)*stride
			if _, err := r.mem.Uint64(end - 8); err != nil { // a damaged count leads off the end of the heap
				r.failed = true
				return
			}
			key, value := r.word(end-16), r.word(end-8)
			if values != 0 {
				value = r.word(values + 8*i)
			}
			if r.steps < 0 {
				return
			}
			if key != 0 && value != 0 && !yield(key, value) {
				return
			}
		}
	}
}

// keyEntries finds the entries, which follow a hash table.
func (r *reader) keyEntries(keys uint64) (first, count, stride uint64) {
	if r.minor > 10 {
		stride = 24
		if onlyStrings := r.byte(keys+10) != 0; onlyStrings {
			stride = 16
		}
		return keys + 32 + 1<<r.byte(keys+9), r.word(keys + 24), stride
	}
	size := r.word(keys + 8)
	switch {
	case size > 0xffff:
		size *= 4
	case size > 0xff:
		size *= 2
	}
	return keys + 40 + size, r.word(keys + 32), 24
}

// namespace returns the entries of a dict whose keys are strings.
func (r *reader) namespace(dict uint64) map[string]uint64 {
	items, known := r.dicts[dict]
	if !known {
		items = map[string]uint64{}
		for key, value := range r.entries(dict, maxEntries) {
			items[r.name(key)] = value
		}
		r.dicts[dict] = items
	}
	return items
}

// sys returns the variables of an interpreter's sys module.
func (r *reader) sys(interp uint64) map[string]uint64 {
	return r.namespace(r.word(interp + r.interp.sysdict))
}

// imported returns a module of an interpreter, or 0.
func (r *reader) imported(interp uint64, name string) uint64 {
	for key, module := range r.entries(r.sys(interp)["modules"], maxEntries) {
		if r.name(key) == name {
			return module
		}
	}
	return 0
}

// items returns up to limit members of a tuple, list, set, deque or queue, or the values of a dict.
func (r *reader) items(object uint64, limit int) (items []uint64) {
	fields := object + r.header
	switch c := r.classOf(object); {
	case c.flags&flagTuple != 0:
		return r.array(object+r.tupleItems, r.size(object), limit)
	case c.flags&flagList != 0:
		return r.array(r.word(fields+8), r.size(object), limit)
	case c.flags&flagDict != 0:
		for _, value := range r.entries(object, limit) {
			items = append(items, value)
		}
	case c.is("set", "frozenset"):
		return r.setItems(fields, limit)
	case c.is("collections.deque"):
		return r.dequeItems(fields, limit)
	case c.is("_queue.SimpleQueue"):
		return r.simpleQueueItems(fields, limit)
	}
	return items
}

func (r *reader) array(at, count uint64, limit int) []uint64 {
	if r.steps < 0 {
		return nil
	}
	words := make([]uint64, min(count, uint64(limit)))
	for i := range words {
		words[i] = r.word(at + 8*uint64(i))
	}
	return words
}

func (r *reader) setItems(fields uint64, limit int) (items []uint64) {
	const removed = ^uint64(0) // the hash of an entry that was in use
	mask, table := r.word(fields+16), r.word(fields+24)
	for i := uint64(0); i <= min(mask, 16*uint64(limit)) && len(items) < limit && r.steps > 0; i++ {
		if key := r.word(table + 16*i); key != 0 && r.word(table+16*i+8) != removed {
			items = append(items, key)
		}
	}
	return items
}

func (r *reader) dequeItems(fields uint64, limit int) (items []uint64) {
	const blockItems = 64 // between a link to the left and one to the right
	block, index := r.word(fields+8), r.word(fields+24)
	for left := min(r.word(fields), uint64(limit)); left > 0 && index < blockItems && block != 0; {
		n := min(left, blockItems-index)
		items = append(items, r.array(block+8+8*index, n, limit)...)
		block, index, left = r.word(block+8+8*blockItems), 0, left-n
	}
	return items
}

func (r *reader) simpleQueueItems(fields uint64, limit int) (items []uint64) {
	if r.minor < 13 { // a list, and the index of its first item
		list, first := r.word(fields+16), r.word(fields+24)
		if r.typeOf(list) != "list" || first > r.size(list) {
			return nil
		}
		return r.array(r.word(list+r.header+8)+8*first, r.size(list)-first, limit)
	}
	first, ring, capacity, count := r.word(fields+16), r.word(fields+24), r.word(fields+32), r.word(fields+40)
	for i := range min(count, capacity, uint64(limit)) {
		items = append(items, r.word(ring+8*((first+i)%capacity)))
	}
	return items
}
