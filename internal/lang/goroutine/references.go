package goroutine

import (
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
		opcode, relative := code[i], code[i+1]&0xc7 == 5
		if relative && (opcode == store || opcode == load || opcode == lea) {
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
