package pytorch

import (
	"encoding/binary"
	"errors"
	"runtime"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/report"
)

// The layout of c10d::FlightRecorder::Entry under libstdc++, from torch/csrc/distributed/c10d/FlightRecorder.hpp.
// An entry starts with its id and one or two more words; the offsets count from their end.
const (
	groupName    = 32 // std::string
	sequence     = 64
	name         = 88 // std::string, such as "gloo:all_reduce"
	pointToPoint = 168
	inputDims    = 216 // SmallVector<int64_t>: each tensor's number of dimensions
	inputTypes   = 264 // std::vector<ScalarType>
	sizes        = 360 // SmallVector<int64_t>: all their dimensions in a row
	// retiredFromEnd is the place of the last field, counted back from the next entry.
	retiredFromEnd = 8

	smallestEntry, largestEntry = 464, 1024
	// mostEntries bounds the latest entries that are read; the recorder keeps 2,000 by default.
	mostEntries = 4096
)

var errLayout = errors.New("this PyTorch lays out its flight recorder in a way that is not known")

// A ring is the recorder's vector of entries.
type ring struct {
	begin, stride, count uint64
	newest               uint64 // index
	recorded             uint64 // entries so far, and so the next id
	head                 uint64 // the size of the words with which an entry starts
}

// readRecorder returns the collectives in the recorder at addr, oldest first.
func readRecorder(mem *memory.Cache, addr uint64) ([]report.Collective, error) {
	r, err := findRing(mem, addr)
	if err != nil {
		return nil, err
	}
	var entries []report.Collective
	for back := min(r.count, r.recorded, mostEntries); back > 0; back-- {
		e, ok := r.entry(mem, back-1)
		if !ok { // a running rank has written over it
			continue
		}
		if !e.pointToPoint {
			entries = append(entries, e.Collective)
		}
	}
	return entries, nil
}

// latestFinished reads back only as far as the default group's latest finished collective, and returns its number.
func latestFinished(mem *memory.Cache, addr uint64) int {
	r, _ := findRing(mem, addr) // readRecorder reports a layout that is not known
	for back := range min(r.count, r.recorded, mostEntries) {
		if e, ok := r.entry(mem, back); ok && !e.pointToPoint && e.Finished && e.Group == "0" {
			return e.Sequence
		}
	}
	return 0
}

// findRing tries the layouts of the known versions, and takes the one under which the newest entry is sound.
func findRing(mem *memory.Cache, recorder uint64) (ring, error) {
	vector := recorder + 48 // after two flags and a std::mutex
	if runtime.GOARCH == "arm64" {
		vector += 8
	}
	data, err := mem.Bytes(vector, 48)
	if err != nil {
		return ring{}, err
	}
	begin, end, capacity, next, recorded := word(data, 0), word(data, 8), word(data, 24), word(data, 32), word(data, 40)
	if begin == end || recorded == 0 {
		return ring{}, nil
	}
	// Older versions advance next only once the ring is full.
	for _, count := range []uint64{min(recorded, capacity), next, capacity} {
		if count == 0 || (end-begin)%count != 0 {
			continue
		}
		r := ring{begin: begin, stride: (end - begin) / count, count: count, newest: (next + count - 1) % count, recorded: recorded}
		if r.stride < smallestEntry || r.stride > largestEntry {
			continue
		}
		for _, r.head = range []uint64{24, 16} {
			if _, ok := r.entry(mem, 0); ok {
				return r, nil
			}
		}
	}
	return ring{}, errLayout
}

type entry struct {
	report.Collective
	pointToPoint bool
}

// entry reads the entry that came back places before the newest.
func (r ring) entry(mem *memory.Cache, back uint64) (e entry, ok bool) {
	data, err := mem.Bytes(r.begin+(r.newest+r.count-back)%r.count*r.stride, int(r.stride))
	if err != nil || word(data, 0) != r.recorded-1-back {
		return e, false
	}
	retired, fields := data[r.stride-retiredFromEnd], data[r.head:]
	e.Backend, e.Name, ok = strings.Cut(text(mem, fields[name:]), ":")
	if e.Name == "all_reduce_barrier" { // NCCL's name for what the user called
		e.Name = "barrier"
	}
	e.Group, e.Sequence = text(mem, fields[groupName:]), int(word(fields, sequence))
	e.Finished, e.pointToPoint = retired == 1, fields[pointToPoint] == 1
	if !ok || retired > 1 || fields[pointToPoint] > 1 || e.Sequence < 0 {
		return e, false
	}
	e.Input = describeInput(mem, fields)
	return e, true
}

// scalarTypes names c10::ScalarType's values.
var scalarTypes = []string{
	"uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32", "complex64", "complex128", "bool",
	"qint8", "quint8", "qint32", "bfloat16",
}

// describeInput spells the first tensor's type and shape, and counts the others.
func describeInput(mem *memory.Cache, fields []byte) string {
	const mostDimensions = 16
	tensors := binary.LittleEndian.Uint32(fields[inputDims+8:])
	if tensors == 0 {
		return ""
	}
	dimensions, dimsErr := mem.Uint64(word(fields, inputDims))
	scalar, typeErr := mem.Bytes(word(fields, inputTypes), 1)
	if dimsErr != nil || typeErr != nil || dimensions > mostDimensions {
		return ""
	}
	shape := make([]string, dimensions)
	for i := range shape {
		size, err := mem.Uint64(word(fields, sizes) + 8*uint64(i))
		if err != nil {
			return ""
		}
		shape[i] = strconv.FormatUint(size, 10)
	}
	input := "dtype" + strconv.Itoa(int(scalar[0]))
	if int(scalar[0]) < len(scalarTypes) {
		input = scalarTypes[scalar[0]]
	}
	if input += "[" + strings.Join(shape, ", ") + "]"; tensors > 1 {
		input += " and " + strconv.Itoa(int(tensors)-1) + " more"
	}
	return input
}

// text reads the std::string with which data starts; it is empty if that is none.
func text(mem *memory.Cache, data []byte) string {
	const longest = 128
	length := word(data, 8)
	if length > longest {
		return ""
	}
	chars, _ := mem.Bytes(word(data, 0), int(length))
	return string(chars)
}

func word(data []byte, offset int) uint64 { return binary.LittleEndian.Uint64(data[offset:]) }
