package stdio

import "github.com/hangwatch/hangwatch/internal/binary/memory"

// fileSize covers the fields that are read from either library's FILE.
const fileSize = 200

// cStream takes the address of a FILE pointer.
func cStream(mem *memory.Cache, addr uint64) (span, bool) {
	file, ok := follow(mem, addr, fileSize)
	if !ok {
		return span{}, false
	}
	const glibcMagic = 0xfbad
	if uint32(file.int32(0))>>16 == glibcMagic {
		return glibcFile(file)
	}
	return muslFile(file)
}

func glibcFile(file record) (span, bool) {
	const writeBase, writePtr, bufBase, bufEnd, fd, mode = 32, 40, 56, 64, 112, 192
	s := span{file.word(writeBase), file.word(writePtr), int(file.int32(fd))}
	wide := file.int32(mode) > 0 // its text is in another buffer, not yet encoded
	return s, !wide && s.within(file.word(bufBase), file.word(bufEnd))
}

// musl's FILE has no magic number, so more of it has to agree.
func muslFile(file record) (span, bool) {
	const wend, wpos, mustBeZero, wbase, buf, bufSize, fd = 32, 40, 48, 56, 88, 96, 120
	s := span{file.word(wbase), file.word(wpos), int(file.int32(fd))}
	start, end := file.word(buf), file.word(buf)+file.word(bufSize)
	standard := file.int32(fd) == 1 || file.int32(fd) == 2
	return s, standard && file.word(mustBeZero) == 0 && file.word(wend) == end && s.within(start, end)
}

// cppStream takes the address of one of libstdc++'s standard streams. They have
// buffers of their own only after sync_with_stdio(false), which the class of
// the streambuf shows.
func cppStream(mem *memory.Cache, addr uint64) (span, bool) {
	const (
		streambuf              = 240
		outBeg, outCur, outEnd = 32, 40, 48
		unsynced               = "N9__gnu_cxx13stdio_filebufIcSt11char_traitsIcEEE"
	)
	buffer, ok := follow(mem, addr+streambuf, outEnd+8)
	if !ok {
		return span{}, false
	}
	// The word before a vtable points to the type_info, whose second word is the name.
	info, ok := follow(mem, buffer.word(0)-8, 16)
	if !ok {
		return span{}, false
	}
	class, _ := mem.CString(info.word(8), 2*len(unsynced))
	s := span{start: buffer.word(outBeg), end: buffer.word(outCur)}
	return s, class == unsynced && s.within(s.start, buffer.word(outEnd))
}
