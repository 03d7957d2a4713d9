package waits

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

type socket struct {
	protocol      string
	local, remote string
	listening     bool
	// peer is the descriptor target of the other end, if that is on this machine; for a connection that is not yet accepted, of the listener.
	peer       string
	unaccepted bool
	// unread counts the bytes that wait at the other end.
	unread int
}

func socketTarget(inode uint64) string { return "socket:[" + strconv.FormatUint(inode, 10) + "]" }

// socketAt returns what is known of one of p's sockets.
func (s *Scene) socketAt(p *Process, target string) socket {
	if p.sockets == nil {
		p.sockets = readSockets(s.dirs[p.PID])
	}
	found := p.sockets[target]
	if found.protocol == "unix" && !found.listening {
		inode, _ := strconv.ParseUint(strings.Trim(target, "socket:[]"), 10, 32)
		if peer := askUnix(uint32(inode), showPeer, peerAttribute); peer != 0 {
			found.peer, found.unread = socketTarget(uint64(peer)), int(askUnix(peer, showQueues, queuesAttribute))
		}
	}
	return found
}

// socket is never Confirmed, as a socket may have a time-out that /proc does not show.
func (c call) socket(target string, way direction) report.Wait {
	s := c.socketAt(c.Process, target)
	wait := report.Wait{Kind: report.WaitSocket, Object: target, Listening: s.listening, Sending: way == writing, Unread: s.unread}
	switch name := s.local + c.sockets[s.peer].local; {
	case s.protocol == "unix" && name == "":
		wait.Object = "unix " + target
	case s.protocol == "unix":
		wait.Object = "unix socket " + name
	case s.remote != "":
		wait.Object = s.protocol + " " + s.local + " -> " + s.remote
		wait.Local, wait.Remote = s.local, s.remote
	case s.protocol != "":
		wait.Object = s.protocol + " " + s.local + " (listening)"
	}
	if s.peer == "" {
		return wait
	}
	if s.unaccepted {
		wait.Unaccepted, wait.Detail = true, "the connection has not been accepted"
	}
	if wait.Processes = c.inside().holders(s.peer, anyDescriptor); wait.Processes == nil {
		for _, pid := range c.outside().holders(s.peer, anyDescriptor) {
			wait.Outsiders = append(wait.Outsiders, describe(pid))
		}
	}
	for _, d := range c.inside().byTarget[s.peer] {
		for _, tid := range c.users[openFile{d.pid, d.fd}] {
			wait.Releasers = append(wait.Releasers, report.Releaser{TID: tid, Evidence: report.EvidenceRecorded})
		}
	}
	wait.Releasers = slices.Clip(wait.Releasers[:min(len(wait.Releasers), maxHolders)])
	return wait
}

// PeersOfThread is [Scene.Peers] for the socket that a thread is blocked on.
func (s *Scene) PeersOfThread(p *Process, tid int) []int {
	if fd, blocked := s.blockedOn[tid]; blocked {
		return s.Peers(p, fd)
	}
	return nil
}

// Peers returns the descriptors by which p has the other end of one of its own sockets.
func (s *Scene) Peers(p *Process, fd int) (fds []int) {
	for _, d := range s.inside().byTarget[s.socketAt(p, call{Scene: s, Process: p}.link(fd)).peer] {
		if d.pid == p.PID {
			fds = append(fds, d.fd)
		}
	}
	return fds
}

// readSockets returns the sockets of a process's network namespace by their descriptor targets.
func readSockets(dir string) map[string]socket {
	sockets := map[string]socket{}
	fs, err := procfs.NewFS(dir)
	if err != nil {
		return sockets
	}
	// A table that cannot be read, as that of IPv6 where it is off, is empty.
	tcp, _ := fs.NetTCP()   //nolint:staticcheck // netlink would show our network namespace, not the process's
	tcp6, _ := fs.NetTCP6() //nolint:staticcheck // netlink would show our network namespace, not the process's
	addIPSockets(sockets, "tcp", procfs.NetIPSocket(append(tcp, tcp6...)))
	udp, _ := fs.NetUDP()
	udp6, _ := fs.NetUDP6()
	addIPSockets(sockets, "udp", procfs.NetIPSocket(append(udp, udp6...)))
	if table, _ := fs.NetUNIX(); table != nil {
		const acceptsConnections = 1 << 16
		for _, row := range table.Rows {
			sockets[socketTarget(row.Inode)] = socket{protocol: "unix", local: row.Path, listening: row.Flags&acceptsConnections != 0}
		}
	}
	return sockets
}

func addIPSockets(sockets map[string]socket, protocol string, table procfs.NetIPSocket) {
	ends, listeners := map[[2]string]int{}, map[uint64]uint64{}
	for i, row := range table {
		ends[[2]string{endpoint(row.LocalAddr, row.LocalPort), endpoint(row.RemAddr, row.RemPort)}] = i
		if row.RemPort == 0 {
			listeners[row.LocalPort] = row.Inode
		}
	}
	for _, row := range table {
		s := socket{protocol: protocol, local: endpoint(row.LocalAddr, row.LocalPort), remote: endpoint(row.RemAddr, row.RemPort), listening: row.RemPort == 0}
		if i, found := ends[[2]string{s.remote, s.local}]; found {
			peer := table[i]
			if s.peer, s.unread = socketTarget(peer.Inode), int(peer.RxQueue); peer.Inode == 0 {
				s.peer, s.unaccepted = socketTarget(listeners[peer.LocalPort]), true
			}
		}
		if row.Inode != 0 {
			sockets[socketTarget(row.Inode)] = s
		}
	}
}

// endpoint is "" for port 0.
func endpoint(ip net.IP, port uint64) string {
	addr, ok := netip.AddrFromSlice(ip)
	if !ok || port == 0 {
		return ""
	}
	return netip.AddrPortFrom(addr.Unmap(), uint16(port)).String()
}

// What the kernel's socket diagnostics can show of a unix socket, and the attribute that each comes in.
const (
	showPeer, peerAttribute     = 4, 2
	showQueues, queuesAttribute = 16, 4
)

// askUnix returns the first word of one attribute of a unix socket, or 0.
func askUnix(inode, show uint32, attribute uint16) uint32 {
	const messageSize = 16
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	request, _ := binary.Append(nil, binary.NativeEndian, struct {
		Header                      unix.NlMsghdr
		Family, States, Inode, Show uint32
		Cookie                      uint64
	}{
		unix.NlMsghdr{Len: unix.SizeofNlMsghdr + 24, Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST},
		unix.AF_UNIX, ^uint32(0), inode, show, ^uint64(0),
	})
	if _, err := unix.Write(fd, request); err != nil {
		return 0
	}
	reply := make([]byte, 512)
	n, _ := unix.Read(fd, reply)
	messages, _ := syscall.ParseNetlinkMessage(reply[:max(n, 0)])
	if len(messages) == 0 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(messages[0].Data) < messageSize+8 {
		return 0
	}
	first := messages[0].Data[messageSize:]
	if binary.NativeEndian.Uint16(first[2:]) != attribute {
		return 0
	}
	return binary.NativeEndian.Uint32(first[4:])
}
