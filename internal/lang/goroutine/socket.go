package goroutine

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// Offsets in a net.netFD. Its pollDesc has been at both places.
const (
	netFDNumber = 16
	netFDPoll   = 24
	// A server's conn leads to a TCPConn, and that to the netFD.
	maxSocketDepth = 2
)

// socketUsers finds who has the other end of a socket that is connected to its own process.
type socketUsers struct {
	byFD    map[int][]*G // has a key for each descriptor that is such an end
	reaches map[[2]uint64][]int
}

func newSocketUsers(gs []G) socketUsers {
	users := socketUsers{map[int][]*G{}, map[[2]uint64][]int{}}
	for _, g := range gs {
		if g.Descriptor != nil {
			for _, fd := range g.Descriptor.Peers {
				users.byFD[fd] = nil
			}
		}
	}
	return users
}

func (l *linker) offerSockets(g *G, words []uint64) {
	// A loop that accepts connections keeps a stale pointer to the last one.
	if accepts := g.Wait != nil && g.Wait.Listening; accepts || len(l.sockets.byFD) == 0 {
		return
	}
	for _, word := range words {
		for _, fd := range l.socketsFrom(word, maxSocketDepth) {
			if users := l.sockets.byFD[fd]; len(users) < maxReleasers && !slices.Contains(users, g) {
				l.sockets.byFD[fd] = append(users, g)
			}
		}
	}
}

// socketsFrom returns the wanted descriptors that a word leads to, through at most depth objects.
func (l *linker) socketsFrom(word uint64, depth int) []int {
	key := [2]uint64{word, uint64(depth)}
	fds, known := l.sockets.reaches[key]
	if known || word < lowestAddress || l.budget <= 0 {
		return fds
	}
	o := l.objectAt(word)
	switch fd, isSocket := l.socketAt(word); {
	case !o.hasPointers || l.isG(word):
	case isSocket:
		fds = []int{fd}
	case depth > 0:
		fields := l.words(word, min((o.start+o.size-word)/8, maxObjectWords))
		l.budget -= len(fields)
		for _, field := range fields {
			fds = append(fds, l.socketsFrom(field, depth-1)...)
		}
	}
	fds = fds[:min(len(fds), maxReleasers)]
	l.sockets.reaches[key] = fds
	return fds
}

// socketAt recognises a netFD by its pollDesc, which has the same number.
func (l *linker) socketAt(addr uint64) (fd int, wanted bool) {
	number := l.word(addr + netFDNumber)
	if _, wanted = l.sockets.byFD[int(number)]; !wanted {
		return 0, false
	}
	agrees := func(poll uint64) bool { return poll >= lowestAddress && l.word(poll+pollFD) == number }
	return int(number), slices.ContainsFunc(l.words(addr+netFDPoll, 2), agrees)
}

// linkSockets leads from a socket to the HTTP handler that serves its other end, else to
// the goroutine that is parked on that end, else to those that have it.
func (l *linker) linkSockets(gs []G) {
	for i := range gs {
		g := &gs[i]
		if g.Descriptor == nil || len(g.Wait.Releasers) > 0 {
			continue
		}
		for _, fd := range g.Descriptor.Peers {
			g.Wait.Releasers = append(g.Wait.Releasers, l.otherEnd(g, fd)...)
		}
	}
}

func (l *linker) otherEnd(g *G, fd int) []report.Releaser {
	var parked, others []report.Releaser
	for _, user := range l.sockets.byFD[fd] {
		switch {
		case user == g:
		case l.calls(user, serveConnection):
			return []report.Releaser{{Goroutine: user.ID, Evidence: report.EvidenceRuns}}
		case user.Descriptor != nil && user.Descriptor.FD == fd:
			parked = append(parked, report.Releaser{Goroutine: user.ID, Evidence: report.EvidenceRecorded})
		default:
			others = append(others, report.Releaser{Goroutine: user.ID, Evidence: report.EvidenceWakes})
		}
	}
	// One goroutine may only read a connection, while another is to write to it.
	if len(others) > 0 {
		for i := range parked {
			parked[i].Evidence = report.EvidenceWakes
		}
	}
	return append(parked, others...)
}
