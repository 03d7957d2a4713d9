// Package inflate decodes a zlib stream that is all in memory, as far as it is needed.
//
// With a distribution's debug files installed, inflating is nine tenths of a
// snapshot's time. compress/zlib takes its input a byte at a time and copies its
// output out of a window; going from slice to slice is several times faster.
package inflate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/adler32"
)

// ErrCorrupt is the error for input that is not a zlib stream of the stated size.
var ErrCorrupt = errors.New("corrupt compressed data")

// A Decoder holds a stream and what has been decoded of it.
type Decoder struct {
	in       []byte
	position uint // in bits
	out      []byte
	written  int

	inBlock, last       bool
	literals, distances code
}

// New returns a decoder for a stream that inflates to size bytes.
func New(stream []byte, size int) *Decoder {
	return &Decoder{in: stream, position: 16, out: make([]byte, size)}
}

// Prefix returns the start of the output, n bytes or more of it if it has
// that many. The bytes that it has returned never change.
func (d *Decoder) Prefix(n int) ([]byte, error) {
	const methodMask, deflate, hasDictionary = 0x0f00, 0x0800, 0x20
	header := int(peek(d.in, 0)&0xff<<8 | peek(d.in, 8)&0xff)
	ok := header&(methodMask|hasDictionary) == deflate && header%31 == 0
	if n >= len(d.out) {
		n = len(d.out) + 1 // on to the checksum
	}
	for ok && d.written < n {
		switch {
		case d.inBlock:
			ok = d.decode(n)
		case !d.last:
			ok = d.startBlock()
		default:
			sum := d.in[(d.position+7)/8:]
			if d.written == len(d.out) && len(sum) >= 4 && binary.BigEndian.Uint32(sum) == adler32.Checksum(d.out) {
				return d.out, nil
			}
			ok = false
		}
		ok = ok && d.position <= 8*uint(len(d.in))
	}
	if !ok {
		return nil, ErrCorrupt
	}
	return d.out[:d.written:d.written], nil
}

// peek returns at least 57 bits from a position; past the end they are zeros.
func peek(in []byte, position uint) uint64 {
	at := position / 8
	if at+8 <= uint(len(in)) {
		return binary.LittleEndian.Uint64(in[at:]) >> (position % 8)
	}
	var tail [8]byte
	copy(tail[:], in[min(at, uint(len(in))):])
	return binary.LittleEndian.Uint64(tail[:]) >> (position % 8)
}

func (d *Decoder) take(n uint) int {
	d.position += n
	return int(peek(d.in, d.position-n) & (1<<n - 1))
}

func (d *Decoder) startBlock() bool {
	const stored, fixed, dynamic = 0, 1, 2
	d.last = d.take(1) == 1
	switch d.take(2) {
	case stored:
		d.position += -d.position % 8
		size, complement, at := d.take(16), d.take(16), int(d.position/8)
		if size != complement^0xffff || size > len(d.in)-at || size > len(d.out)-d.written {
			return false
		}
		d.written += copy(d.out[d.written:], d.in[at:at+size])
		d.position += 8 * uint(size)
		return true
	case fixed:
		var lengths []byte
		for _, run := range [...][2]int{{8, 144}, {9, 112}, {7, 24}, {8, 8}, {5, distanceSymbols}} {
			lengths = append(lengths, bytes.Repeat([]byte{byte(run[0])}, run[1])...)
		}
		return d.useCodes(lengths, literalSymbols)
	case dynamic:
		return d.readCodes()
	}
	return false
}

func (d *Decoder) useCodes(lengths []byte, literals int) bool {
	d.inBlock = true
	return d.literals.build(lengths[:literals], literalEntry) && d.distances.build(lengths[literals:], distanceEntry)
}

// readCodes reads the lengths of a block's codes, which are themselves coded.
func (d *Decoder) readCodes() bool {
	const repeatLast, fewZeros, manyZeros = 16, 17, 18
	literals, distances, stated := d.take(5)+endSymbol+1, d.take(5)+1, d.take(4)+4
	order := [...]byte{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
	var lengthsOfLengths [len(order)]byte
	for _, symbol := range order[:stated] {
		lengthsOfLengths[symbol] = byte(d.take(3))
	}
	if !d.literals.build(lengthsOfLengths[:], literalEntry) {
		return false
	}
	lengths := make([]byte, 0, literalSymbols+distanceSymbols)
	for len(lengths) < literals+distances {
		e := d.literals.find(peek(d.in, d.position))
		d.position += e.length()
		length, count := byte(e.value()), 1
		switch {
		case e == 0, length == repeatLast && len(lengths) == 0:
			return false
		case length == repeatLast:
			length, count = lengths[len(lengths)-1], d.take(2)+3
		case length == fewZeros:
			length, count = 0, d.take(3)+3
		case length == manyZeros:
			length, count = 0, d.take(7)+11
		}
		for range count {
			lengths = append(lengths, length)
		}
	}
	return len(lengths) == literals+distances && d.useCodes(lengths, literals)
}

// decode runs to the end of the block, or until n bytes are written.
func (d *Decoder) decode(n int) bool {
	in, position, out, written := d.in, d.position, d.out, d.written
	for written < n {
		// One peek is enough for three literals, or for a length and a distance.
		input := peek(in, position)
		e := d.literals.table[input&tableMask]
		if e&isLiteral != 0 && written+3 <= len(out) {
			for range 3 {
				out[written] = byte(e >> 16)
				written, position, input = written+1, position+e.length(), input>>e.length()
				if e = d.literals.table[input&tableMask]; e&isLiteral == 0 {
					break
				}
			}
			if e&isLiteral != 0 {
				continue
			}
			input = peek(in, position)
		}
		if e == 0 {
			e = d.literals.findLong(input)
		}
		position, input = position+e.length(), input>>e.length()
		if e&(isLiteral|isEnd) != 0 {
			if e&isEnd != 0 {
				d.inBlock = false
				break
			}
			if written == len(out) {
				return false
			}
			out[written] = byte(e >> 16)
			written++
			continue
		}
		length := e.value() + int(input&(1<<e.extra()-1))
		input >>= e.extra()
		back := d.distances.find(input)
		distance := back.value() + int(input>>back.length()&(1<<back.extra()-1))
		position += e.extra() + back.length() + back.extra()
		if length == 0 || distance == 0 || distance > written || length > len(out)-written {
			return false
		}
		repeat(out, written, distance, length)
		written += length
	}
	d.position, d.written = position, written
	return true
}

// repeat copies length bytes to out[at:] from distance before. It may write up to 7 more.
func repeat(out []byte, at, distance, length int) {
	if end := at + length; distance >= 8 && end+8 <= len(out) {
		for ; at < end; at += 8 {
			*(*[8]byte)(out[at:]) = *(*[8]byte)(out[at-distance:])
		}
	} else {
		for ; at < end; at++ {
			out[at] = out[at-distance]
		}
	}
}
