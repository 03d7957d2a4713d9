package stdio

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// fortranOutput finds the buffer of libgfortran's unit 6, which has one when it leads to a regular file.
// The library exports no variable, so its few static ones are searched for the tree of units.
func fortranOutput(mem *memory.Cache, library *module.Module) (span, bool) {
	const (
		staticsSize, maxUnits        = 2 << 10, 1 << 10
		stdout                       = 6
		number, stream, left, right  = 0, 8, 16, 24
		buffer, size, fd, dirty, end = 40, 48, 56, 64, 72
	)
	data, at, ok := library.Section(".data")
	if !ok {
		return span{}, false
	}
	statics := (library.Bias + at + uint64(len(data))) &^ 7 // .bss comes next
	visits := 0
	for root := statics; root < statics+staticsSize; root += 8 {
		for link := root; visits < maxUnits; visits++ {
			unit, ok := follow(mem, link, right+8)
			if !ok {
				break
			}
			addr, _ := mem.Uint64(link)
			if link = addr + left; unit.int32(number) < stdout {
				link = addr + right
			}
			if unit.int32(number) != stdout {
				continue
			}
			if file, ok := follow(mem, addr+stream, end); ok && file.int32(fd) == 1 {
				start := file.word(buffer)
				s := span{start, start + uint64(file.int32(dirty)), 1}
				return s, s.within(start, start+file.word(size))
			}
			break
		}
	}
	return span{}, false
}
