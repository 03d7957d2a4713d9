package aql

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/report"
)

// mostPackets bounds the packets read in one look, for each of its two searches.
const mostPackets = 1 << 18

// A Queue is a queue at one moment. Its Device and its times are not set.
type Queue struct {
	report.Queue
	// GPU is the path of its GPU's render node, or that GPU's id in KFD's topology; "" if neither is known.
	GPU string
}

// A Reader reads one process's queues, and remembers its code objects from one look to the next.
// The zero value is ready for use. It is not safe for concurrent use.
type Reader struct {
	debug  uint64
	images map[imageKey]map[uint64]string
}

type imageKey struct {
	delta uint64
	uri   string
}

// A Process is the memory in which to look.
type Process struct {
	// Dir is /proc/PID.
	Dir   string
	Space *module.Space
	// Memory and Pagemap are the files of those names. Pagemap may be nil.
	Memory, Pagemap io.ReaderAt
}

// ErrPartial is wrapped by the error of a look that may have missed queues.
var ErrPartial = errors.New("queues may have been missed")

// A look is the reading of a process at one moment.
type look struct {
	*Reader
	dir         string
	mem         safeMemory
	queues      []queue
	codeObjects func() ([]codeObject, error)
	owners      func() map[uint64]int
	scanned     int
	// missed says why queues may be missing, and unnamed why a kernel has no name.
	missed, unnamed error
}

// Read returns the queues that it finds. The error says what of them is missing.
func (r *Reader) Read(p Process) ([]Queue, error) {
	if r.images == nil {
		r.images = map[imageKey]map[uint64]string{}
	}
	l := &look{Reader: r, dir: p.Dir, mem: safeMemory{p.Space, p.Memory}}
	l.owners = sync.OnceValue(l.findOwners)
	l.codeObjects = sync.OnceValues(func() ([]codeObject, error) {
		if r.debug == 0 {
			r.debug = debugAddress(p.Space)
		}
		return listCodeObjects(l.mem, r.debug)
	})
	var complete bool
	if l.queues, complete = findQueues(l.mem, memory.NewCache(p.Pagemap)); !complete {
		l.missed = fmt.Errorf("%w among its many small mappings", ErrPartial)
	}
	var queues []Queue
	for i := range l.queues {
		if q, ok := l.describe(&l.queues[i]); ok {
			queues = append(queues, q)
		} else {
			l.missed = fmt.Errorf("%w: the packets of one could not be read", ErrPartial)
		}
	}
	return queues, cmp.Or(l.missed, l.unnamed)
}

// end is the index past the last packet. A producer that waits for room has moved the write index further.
func (q *queue) end() uint64 { return min(max(q.write, q.read), q.read+q.slots) }

func (l *look) describe(q *queue) (described Queue, ok bool) {
	// The read index can lag behind packets that have been retired.
	first, head := q.read, (*packet)(nil)
	for _, p := range q.packets(l.mem, q.read, q.end()) {
		if l.scanned++; l.scanned > mostPackets {
			break
		}
		if p[0] != typeInvalid {
			head = p
			break
		}
		first++
	}
	if head == nil && first < q.end() {
		return Queue{}, false
	}
	described.Queue = report.Queue{ID: q.id, Ring: report.Address(q.ring), Finished: first, Pending: int(q.end() - first), Slots: int(q.slots)}
	described.GPU = l.gpuOf(q)
	if head != nil {
		described.Head = l.describePacket(head)
		for _, p := range q.packets(l.mem, max(first, 1)-1, first) {
			described.Previous, _ = l.kernelName(p.kernelObject())
		}
	}
	return described, true
}

func (l *look) describePacket(p *packet) *report.Packet {
	described := &report.Packet{Kind: p.kind()}
	if l.follow(p, described) {
		described.Kind = report.PacketBarrier // an extended launch can wait for a signal first
	}
	if described.Kind == report.PacketUnknown {
		l.unnamed = cmp.Or(l.unnamed, fmt.Errorf("a queue's first packet is of a type that is not known (%d, format %d)", p[0], p[2]))
	}
	if described.Kind == report.PacketLaunch {
		name, err := l.kernelName(p.kernelObject())
		l.unnamed = cmp.Or(l.unnamed, err)
		described.Kernel = name
		described.Grid, described.Block = p.sizes()
		outsideCodeObjects := name == "" && err == nil
		described.Internal = outsideCodeObjects || strings.HasPrefix(name, "__amd_rocclr_")
	}
	return described
}

// follow says who must set the signals that a packet still waits for, and reports whether there are any.
func (l *look) follow(p *packet, described *report.Packet) (waits bool) {
	for _, c := range p.conditions() {
		var signal [signalValue + 8]byte
		readable := l.mem.read(signal[:], c.signal)
		value := int64(le.Uint64(signal[signalValue:]))
		if readable && c.holds(value) {
			if p[0] == typeBarrierOr {
				*described = report.Packet{Kind: described.Kind}
				return false
			}
			continue
		}
		waits = true
		if owner, queued := l.owners()[c.signal]; !queued {
			described.AwaitsOutside = true
			if readable && !c.asksForCompletion() {
				described.Condition, described.Value = c.String(), value
			}
		} else if !slices.Contains(described.AwaitsQueues, owner) {
			described.AwaitsQueues = append(described.AwaitsQueues, owner)
		}
	}
	return waits
}

// findOwners maps the completion signal of each unfinished packet to the id of its queue.
func (l *look) findOwners() map[uint64]int {
	owners, left := map[uint64]int{}, mostPackets
	for _, q := range l.queues {
		for _, p := range q.packets(l.mem, q.read, q.end()) {
			if left--; left < 0 {
				return owners
			}
			if p[0] != typeInvalid && p.completion() != 0 {
				owners[p.completion()] = q.id
			}
		}
	}
	return owners
}

// gpuOf finds a queue's GPU. Each GPU has one mapping of doorbells, in whose offset the
// driver puts the GPU's id. Failing that, kernels lie in a mapping of their GPU's render node.
func (l *look) gpuOf(q *queue) string {
	const idShift, idMask, recent = 46, 0xffff, 16
	doorbells, mapped := l.mem.space.Find(q.register)
	if id := doorbells.Offset >> idShift & idMask; doorbells.Path == "/dev/kfd" && id != 0 {
		return strconv.FormatUint(id, 10)
	}
	for _, sibling := range l.queues {
		sameGPU := mapped && doorbells.Start <= sibling.register && sibling.register < doorbells.End
		if !sameGPU && sibling.id != q.id {
			continue
		}
		end := min(sibling.end(), sibling.read+1)
		for _, p := range sibling.packets(l.mem, max(end, recent)-recent, end) {
			objects, _ := l.codeObjects()
			m, _ := l.mem.space.Find(p.kernelObject())
			if isRenderNode(m) && objectBefore(objects, p.kernelObject()).delta >= m.Start {
				return m.Path
			}
		}
	}
	return l.onlyGPU()
}

// onlyGPU returns the render node that holds all code objects, if one does.
func (l *look) onlyGPU() (node string) {
	objects, _ := l.codeObjects()
	for _, object := range objects {
		m, _ := l.mem.space.Find(object.delta)
		if node = cmp.Or(node, m.Path); !isRenderNode(m) || m.Path != node {
			return ""
		}
	}
	return node
}
