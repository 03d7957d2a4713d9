package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// kernelLines draws where the threads of the running GPU kernels stood, and the queues that held work.
func (r *Report) kernelLines() (p page) {
	const mostKernels = 4
	if r.GPU == nil {
		return nil
	}
	// Of a kernel in a queue there is only the queue's line to show.
	kernels := slices.DeleteFunc(slices.Clone(r.GPU.Kernels), func(k Kernel) bool { return k.SeenBy == SeenInQueue })
	for _, kernel := range kernels[:min(len(kernels), mostKernels)] {
		p = append(p, kernel.textLines()...)
	}
	if len(kernels) > mostKernels {
		p.add(dim, "... and %s", counted(len(kernels)-mostKernels, "more kernel"))
	}
	return append(p, r.queueLines()...)
}

func (k Kernel) textLines() (p page) {
	const mostStacks, mostFrames = 4, 8
	facts := []string{"GPU kernel " + shorten(k.Name, 200), k.Sizes(), k.Fault, ""}
	if k.PID != 0 {
		facts[3] = fmt.Sprintf("pid %d", k.PID)
	}
	source := "as " + k.SeenBy + " saw it"
	if k.SeenBy == SeenInDump {
		source = "from the GPU's dump"
	}
	p.add(bold, "%s, %s", strings.Join(slices.DeleteFunc(facts, func(s string) bool { return s == "" }), ", "), source)
	if len(k.Stacks) == 0 {
		return append(p, k.lines()...)
	}
	for _, stack := range k.Stacks[:min(len(k.Stacks), mostStacks)] {
		who := counted(stack.Count, "wave")
		if stack.Threads > 0 {
			who = counted(stack.Threads, "thread")
		}
		if stack.Which != "" {
			who += " (" + stack.Which + ")"
		}
		p.add(plain, "  %s at", who)
		p = append(p, drawRows(frameRows(stack.Frames[:min(len(stack.Frames), mostFrames)]))...)
		if stack.Hint != "" {
			p.add(accent, "    %s", stack.Hint)
		}
	}
	if len(k.Stacks) > mostStacks {
		p.add(dim, "  ... and others at %s", counted(len(k.Stacks)-mostStacks, "more place"))
	}
	return p
}

func (r *Report) queueLines() (p page) {
	const most = 12
	queues := slices.DeleteFunc(slices.Clone(r.GPU.Queues), func(q Queue) bool { return q.Head == nil && !q.Moving })
	if len(queues) > 0 {
		p.add(bold, "GPU queues")
	}
	for _, q := range queues[:min(len(queues), most)] {
		p.add(plain, "  %s", q.text())
	}
	if len(queues) > most {
		p.add(dim, "  ... and %d more", len(queues)-most)
	}
	return p
}

func (q Queue) text() string {
	text := fmt.Sprintf("queue %d of pid %d", q.ID, q.PID)
	if q.Device != "" {
		text += " on " + q.Device
	}
	text += fmt.Sprintf(": %d finished, %d pending", q.Finished, q.Pending)
	switch {
	case q.Moving:
		text += ", moving"
	case q.Still > 0:
		text += fmt.Sprintf(", still for %v or more", q.Still)
	}
	if q.Head == nil {
		return text
	}
	return text + ", at " + q.Head.text()
}

func (p Packet) text() string {
	switch {
	case p.Kind == PacketLaunch && p.Internal:
		return cmp.Or(p.Kernel, "a kernel") + " of the runtime's own"
	case p.Kind == PacketLaunch:
		return shorten(cmp.Or(p.Kernel, "a kernel without a name"), 200)
	case p.Kind == PacketCommand:
		return "a command of the runtime's own"
	case p.Kind != PacketBarrier:
		return "a packet of a kind that is not known"
	case p.Condition != "":
		return fmt.Sprintf("a wait until a value is %s (it is %d)", p.Condition, p.Value)
	case p.AwaitsOutside:
		return "a wait for the host or a copy engine"
	case len(p.AwaitsQueues) > 0:
		return "a wait for queue " + strings.Trim(strings.ReplaceAll(fmt.Sprint(p.AwaitsQueues), " ", " and "), "[]")
	}
	return "a barrier that waits for no signal"
}
