package cpython

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// A socketUser has a socket in a variable.
type socketUser struct {
	*strand
	// serves says that a server started it for that connection.
	serves bool
}

// addPeers links a wait on a socket to those who have its other end, in the same process.
func (s *survey) addPeers(st *strand, wait *report.Wait, peers []int) {
	if len(wait.Releasers) > 0 || len(peers) == 0 {
		return
	}
	if s.sockets == nil {
		s.sockets = map[int][]socketUser{}
		for _, other := range s.strands {
			s.findSockets(other)
		}
	}
	var users []socketUser
	for _, fd := range peers {
		users = append(users, s.sockets[fd]...)
	}
	for _, user := range users {
		if user.strand != st && user.serves {
			link(wait, user.strand, report.EvidenceRuns)
		} else if user.strand != st {
			link(wait, user.strand, report.EvidenceWakes)
		}
	}
	if len(users) == 0 && s.host.Forked {
		wait.Detail = cmp.Or(wait.Detail, "it sees no end of file, as this process has inherited the other end and not closed it")
	}
}

func (s *survey) findSockets(st *strand) {
	// A loop that accepts connections keeps the last one in a variable.
	if st.Wait != nil && st.Wait.Listening {
		return
	}
	scopes := st.ownScopes()
	for i, sc := range scopes {
		for _, value := range sc.values {
			fd := s.descriptorOf(value)
			if fd < 0 || len(s.sockets[fd]) >= maxReleasers {
				continue
			}
			// asyncio hands the streams of a connection to the first coroutine of a new task.
			handlesStream := st.task != 0 && i == len(scopes)-1 && slices.Index(sc.values, value) <= 2 && s.isInstance(value, streamReader)
			if user := (socketUser{st, handlesStream || sc.module == "socketserver"}); user.serves {
				s.sockets[fd] = slices.Insert(s.sockets[fd], 0, user)
			} else {
				s.sockets[fd] = append(s.sockets[fd], user)
			}
		}
	}
}

const streamReader = "asyncio.streams.StreamReader"

// descriptorOf returns that of a socket, a stream of asyncio or a connection of multiprocessing, or -1.
func (s *survey) descriptorOf(object uint64) int {
	switch c := s.classOf(object); {
	case c.is(streamReader, "asyncio.streams.StreamWriter"):
		return s.transportFD(s.attribute(object, "_transport"))
	case c.is("multiprocessing.connection.Connection"):
		if fd, ok := s.number(s.attribute(object, "_handle")); ok {
			return int(fd)
		}
	}
	return s.socketFD(object)
}
