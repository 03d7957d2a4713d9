package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// reasons says why a link is presumed, after the name of the thread that it leads to.
var reasons = map[report.Evidence]string{
	report.EvidenceMember:  "which belongs to the team or pool that does the work",
	report.EvidenceWakes:   "whose code would end this wait",
	report.EvidenceRefers:  "which refers to it",
	report.EvidenceServes:  "which is at work in the process at the other end",
	report.EvidencePolls:   "which should be polling the other end",
	report.EvidenceStarted: "which it started",
	report.EvidenceStill:   "which has been waiting for another lock meanwhile",
	report.EvidenceStuck:   "which is stuck, though no link to it could be read",
}

// link describes the wait of waiter, for the thread that e leads to if there is one.
func link(waiter *thread, e edge) report.Link {
	l := report.Link{Waiter: waiter.label(), WaiterTID: waiter.TID, Object: cmp.Or(waiter.wait.Object, string(waiter.wait.Kind))}
	if e.to == nil {
		l.Text = waitText(waiter, nil)
		return l
	}
	l.Holder, l.HolderTID, l.Evidence, l.Inferred = e.to.label(), e.to.TID, e.evidence, !e.read()
	if l.Text = waitText(waiter, e.to); l.Inferred {
		l.Text = fmt.Sprintf("%s; presumably for %s, %s", waitText(waiter, nil), l.Holder, reasons[e.evidence])
	}
	return l
}

// placedLink also says where the waiter stands, for one whose stack is not on the first screen.
func placedLink(waiter *thread, e edge) report.Link {
	l := link(waiter, e)
	if !waiter.stack.ownCode {
		return l
	}
	f := waiter.Frames[waiter.userIndex()]
	if !strings.HasPrefix(l.Waiter, f.ShortName()+" ") {
		l.Text = "in " + waiter.place() + " " + l.Text
	} else if f.Line != 0 {
		l.Text = fmt.Sprintf("at %s:%d %s", path.Base(f.File), f.Line, l.Text)
	}
	return l
}

// waitText completes a sentence that starts with t's label. holder may be nil.
func waitText(t, holder *thread) string {
	w, known := t.wait, t.traits()
	other := strings.Join(w.Outsiders[:min(len(w.Outsiders), 2)], " and ")
	if holder == t {
		other = "itself"
	} else if holder != nil {
		other = holder.label()
	}
	object := cmp.Or(w.Object, known.noun)
	if known.relation == "" {
		object, other = cmp.Or(other, object), ""
	}
	text := strings.Replace(known.verb, "%s", object, 1)
	switch {
	case w.Kind == "" && t.state == busy:
		text = "spins"
	case w.Kind == "" && t.State == "R":
		text = "polls"
	case w.Kind == "":
		text = "is blocked in " + cmp.Or(t.Syscall, t.Wchan, "the kernel")
	case known.verb == "": // a kind from a later version
		text = "waits on " + cmp.Or(w.Object, string(w.Kind))
	case w.Kind == report.WaitSleep && w.Length > 0 && w.Remaining:
		text += " for another " + w.Length.String()
	case w.Kind == report.WaitSleep && w.Length > 0:
		text += " for " + w.Length.String()
	case w.Kind == report.WaitPoll && w.Object == "" && holder == nil:
		text = "idles in an event loop"
	case w.Sending:
		text = "waits for room in " + object
	}
	var details []string
	if w.Detail != "" {
		details = append(details, w.Detail)
	}
	if w.Unread > 0 {
		details = append(details, counted(w.Unread, "byte lies", "bytes lie")+" unread at its other end")
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, "; ") + ")"
	}
	switch {
	case w.Lost != "":
		return text + ", but " + w.Lost
	case other != "":
		return text + known.relation + other
	}
	return text
}

// doing says in a few words what t does, and where.
func (t *thread) doing() string {
	switch t.state {
	case stopped:
		return "is stopped" + t.in()
	case wedged:
		return "is in the kernel" + t.in()
	case waitsForGPU:
		return "waits for the GPU" + t.in()
	case busy:
		return "is running" + t.in()
	case polling:
		return "wakes again and again" + t.in()
	}
	return waitText(t, nil) + t.in()
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func countOf(n int, noun string) string { return counted(n, noun, noun+"s") }
