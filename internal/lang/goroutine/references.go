package goroutine

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
)

// references returns the addresses of the data that machine code at entry may
// use. Some are false, as it does not disassemble; callers check each.
func references(machine elf.Machine, code []byte, entry uint64) []uint64 {
	if machine == elf.EM_AARCH64 {
		return arm64References(code, entry)
	}
	return amd64References(code, entry)
}

// amd64References finds each MOV and LEA with an operand relative to the next instruction.
func amd64References(code []byte, entry uint64) (addrs []uint64) {
	const store, load, lea, length = 0x89, 0x8b, 0x8d, 6
	for i := 0; i+length <= len(code); i++ {
		moves := code[i] == store || code[i] == load || code[i] == lea
		if relative := code[i+1]&0xc7 == 5; moves && relative {
			distance := int32(binary.LittleEndian.Uint32(code[i+2:]))
			addrs = append(addrs, entry+uint64(i+length)+uint64(distance))
		}
	}
	return addrs
}

// arm64References finds each ADRP with the ADD, LDR or STR after it that completes the address.
func arm64References(code []byte, entry uint64) (addrs []uint64) {
	for i := 0; i+8 <= len(code); i += 4 {
		first, second := binary.LittleEndian.Uint32(code[i:]), binary.LittleEndian.Uint32(code[i+4:])
		if first&0x9f000000 != 0x90000000 || second>>5&31 != first&31 {
			continue
		}
		pages := int32((first>>5&0x7ffff<<2|first>>29&3)<<11) >> 11
		page := (entry+uint64(i))&^0xfff + uint64(pages)<<12
		switch offset := uint64(second >> 10 & 0xfff); second & 0xffc00000 {
		case 0x91000000: // ADD
			addrs = append(addrs, page+offset)
		case 0xf9400000, 0xf9000000: // LDR and STR of a word
			addrs = append(addrs, page+8*offset)
		}
	}
	return addrs
}

// A call is a direct call, by its target and the address after it.
type call struct{ target, next uint64 }

// calls returns the direct calls in machine code at entry. Some are false; callers check each target.
func calls(machine elf.Machine, code []byte, entry uint64) (found []call) {
	if machine == elf.EM_AARCH64 {
		for i := 0; i+4 <= len(code); i += 4 {
			if word := binary.LittleEndian.Uint32(code[i:]); word>>26 == 0x25 { // BL
				found = append(found, call{entry + uint64(i) + uint64(int32(word<<6)>>4), entry + uint64(i+4)})
			}
		}
		return found
	}
	const opcode, length = 0xe8, 5
	for i := 0; i+length <= len(code); i++ {
		if next := entry + uint64(i+length); code[i] == opcode {
			found = append(found, call{next + uint64(int32(binary.LittleEndian.Uint32(code[i+1:]))), next})
		}
	}
	return found
}

// fieldLoads returns the offsets at which machine code loads a word through a pointer other than the stack's.
func fieldLoads(machine elf.Machine, code []byte) (offsets []uint64) {
	if machine == elf.EM_AARCH64 {
		const stackPointer = 31
		for i := 0; i+4 <= len(code); i += 4 {
			if word := binary.LittleEndian.Uint32(code[i:]); word&0xffc00000 == 0xf9400000 && word>>5&31 != stackPointer { // LDR
				offsets = append(offsets, 8*uint64(word>>10&0xfff))
			}
		}
		return offsets
	}
	const widePrefix, load, indexed, relative = 0x48, 0x8b, 4, 5
	for i := 0; i+7 <= len(code); i++ {
		mode, base := code[i+2]>>6, code[i+2]&7
		switch {
		case code[i]&0xf8 != widePrefix || code[i+1] != load || base == indexed:
		case mode == 0 && base != relative:
			offsets = append(offsets, 0)
		case mode == 1:
			offsets = append(offsets, uint64(code[i+3]))
		case mode == 2:
			offsets = append(offsets, uint64(binary.LittleEndian.Uint32(code[i+3:])))
		}
	}
	return offsets
}

// returnsAtOnce reports whether machine code does no more than leave its frame and return.
func returnsAtOnce(machine elf.Machine, code []byte) bool {
	if machine == elf.EM_AARCH64 {
		const ret, longest = 0xd65f03c0, 16
		for i := 0; i+4 <= min(len(code), longest); i += 4 {
			word := binary.LittleEndian.Uint32(code[i:])
			if branches := word>>26&7 == 5; branches {
				return word == ret
			}
		}
		return false
	}
	for range 4 { // padding may come anywhere
		code = trimAny(code, amd64Padding...)
		if bytes.HasPrefix(code, []byte{0x48, 0x83, 0xc4}) { // ADD to RSP
			code = code[min(len(code), 4):]
		} else if bytes.HasPrefix(code, []byte{0x48, 0x81, 0xc4}) {
			code = code[min(len(code), 7):]
		}
		code = bytes.TrimPrefix(code, []byte{0x5d}) // POP RBP
	}
	return len(code) > 0 && code[0] == 0xc3
}

var amd64Padding = []string{"\x90", "\x66\x90", "\x0f\x1f\x00", "\x0f\x1f\x40\x00", "\x0f\x1f\x44\x00\x00", "\x66\x0f\x1f\x44\x00\x00"}

func trimAny(code []byte, prefixes ...string) []byte {
	for _, prefix := range prefixes {
		code = bytes.TrimPrefix(code, []byte(prefix))
	}
	return code
}
