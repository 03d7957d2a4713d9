package harness

import (
	"time"
	"unicode/utf8"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// unitTest is the static inside testing::UnitTest::GetInstance.
const unitTest = "_ZZN7testing8UnitTest11GetInstanceEvE8instance"

// The fields that are searched for lie within these many bytes of their objects' starts.
const (
	unitTestSize = 128
	implSize     = 768
	testInfoSize = 384
)

// googleTests finds each field by what it must hold, as offsets differ between versions and C++ libraries.
func googleTests(space *module.Space, mem *memory.Cache) (tests []Test, isHarness bool) {
	instance, found := symbol(space, unitTest, module.Named("libgtest", "libgmock"))
	if !found {
		return nil, false
	}
	// UnitTestImpl has a table of virtual functions, and then points back.
	var impl uint64
	for at := uint64(0); at < unitTestSize && impl == 0; at += 8 {
		if candidate := word(mem, instance+at); word(mem, candidate+8) == instance {
			impl = candidate
		}
	}
	// current_test_suite_ is followed by current_test_info_, and both objects begin with the suite's name.
	for at := uint64(0); at < implSize && impl != 0; at += 8 {
		suite, info := word(mem, impl+at), word(mem, impl+at+8)
		for _, text := range []cppString{{32, gnuString}, {24, llvmString}} {
			suiteName := text.read(mem, suite+8)
			if suiteName == "" || suiteName != text.read(mem, info) {
				continue
			}
			if name := text.read(mem, info+text.size); name != "" {
				return []Test{{Name: suiteName + "." + name, Run: startTime(mem, info)}}, true
			}
		}
	}
	return nil, true
}

// startTime finds the milliseconds since 1970 at which a test began, which tell the rounds of --gtest_repeat apart.
func startTime(mem *memory.Cache, info uint64) uint64 {
	const year = 365 * 24 * time.Hour
	earliest, latest := uint64(time.Now().Add(-year).UnixMilli()), uint64(time.Now().Add(time.Hour).UnixMilli())
	for at := uint64(0); at < testInfoSize; at += 8 {
		if value := word(mem, info+at); earliest < value && value < latest {
			return value
		}
	}
	return 0
}

// A cppString is one library's std::string.
type cppString struct {
	size   uint64
	locate func(mem *memory.Cache, addr uint64) (data, length uint64)
}

func gnuString(mem *memory.Cache, addr uint64) (data, length uint64) {
	return word(mem, addr), word(mem, addr+8)
}

func llvmString(mem *memory.Cache, addr uint64) (data, length uint64) {
	if first := word(mem, addr); first&1 == 0 { // a short one, held in place
		return addr + 1, first & 0xff >> 1
	}
	return word(mem, addr+16), word(mem, addr+8)
}

// read returns "" for what is no such string.
func (s cppString) read(mem *memory.Cache, addr uint64) string {
	data, length := s.locate(mem, addr)
	if length == 0 || length >= maxName {
		return ""
	}
	text, err := mem.CString(data, int(length)+1)
	if err != nil || uint64(len(text)) != length || !utf8.ValidString(text) {
		return ""
	}
	return text
}
