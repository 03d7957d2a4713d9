package waits

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

type socket struct {
	protocol      string
	local, remote string
	peer          string // the other end's descriptor target, if it is on this machine
}

func socketTarget(inode string) string { return "socket:[" + inode + "]" }

// socket is never Confirmed, as a socket may have a time-out that /proc does not show.
func (c call) socket(target string) report.Wait {
	if c.sockets == nil {
		c.sockets = readSockets(c.dirs[c.PID])
	}
	wait := report.Wait{Kind: report.WaitSocket, Object: target}
	s := c.sockets[target]
	switch {
	case s.protocol == "unix":
		s.peer = unixPeer(target)
		if wait.Object = "unix socket " + s.local + c.sockets[s.peer].local; s.local+c.sockets[s.peer].local == "" {
			wait.Object = "unix " + target
		}
	case s.remote != "":
		wait.Object = s.protocol + " " + s.local + " -> " + s.remote
	case s.protocol != "":
		wait.Object, wait.Listening = s.protocol+" "+s.local+" (listening)", true
	}
	if s.peer == "" {
		return wait
	}
	if wait.Processes = c.inside().holders(s.peer, anyDescriptor); wait.Processes == nil {
		for _, pid := range c.outside().holders(s.peer, anyDescriptor) {
			wait.Outsiders = append(wait.Outsiders, describe(pid))
		}
	}
	return wait
}

// readSockets returns the sockets of a process's network namespace by their descriptor targets.
func readSockets(dir string) map[string]socket {
	sockets := map[string]socket{}
	for _, file := range []string{"tcp", "tcp6", "udp", "udp6", "unix"} {
		text, _ := procfile.Read(dir + "/net/" + file)
		parseSockets(strings.TrimSuffix(file, "6"), text, sockets)
	}
	ends := map[socket]string{}
	for target, s := range sockets {
		ends[s] = target
	}
	for target, s := range sockets {
		if s.remote != "" {
			s.peer = ends[socket{protocol: s.protocol, local: s.remote, remote: s.local}]
			sockets[target] = s
		}
	}
	return sockets
}

func parseSockets(protocol string, text []byte, into map[string]socket) {
	for line := range bytes.Lines(text) {
		switch f := strings.Fields(string(line)); {
		case protocol == "unix" && len(f) >= 7:
			into[socketTarget(f[6])] = socket{protocol: protocol, local: strings.Join(f[7:], " ")}
		case protocol != "unix" && len(f) >= 10:
			into[socketTarget(f[9])] = socket{protocol: protocol, local: parseAddress(f[1]), remote: parseAddress(f[2])}
		}
	}
}

// parseAddress reads "0100007F:1F90", in which each 32-bit word is little-endian. Port 0 gives "".
func parseAddress(text string) string {
	host, port, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	addr, ok := netip.AddrFromSlice(raw)
	number, _ := strconv.ParseUint(port, 16, 16)
	if !ok || number == 0 {
		return ""
	}
	return netip.AddrPortFrom(addr.Unmap(), uint16(number)).String()
}

// unixPeer asks the kernel's socket diagnostics for the other end of a unix socket.
func unixPeer(target string) string {
	const showPeer, peerAttribute, messageSize = 4, 2, 16
	inode, _ := strconv.ParseUint(strings.Trim(target, "socket:[]"), 10, 32)
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	request, _ := binary.Append(nil, binary.NativeEndian, struct {
		Header                      unix.NlMsghdr
		Family, States, Inode, Show uint32
		Cookie                      uint64
	}{
		unix.NlMsghdr{Len: unix.SizeofNlMsghdr + 24, Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST},
		unix.AF_UNIX, ^uint32(0), uint32(inode), showPeer, ^uint64(0),
	})
	if _, err := unix.Write(fd, request); err != nil {
		return ""
	}
	reply := make([]byte, 512)
	n, _ := unix.Read(fd, reply)
	messages, _ := syscall.ParseNetlinkMessage(reply[:max(n, 0)])
	if len(messages) == 0 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(messages[0].Data) < messageSize+8 {
		return ""
	}
	attribute := messages[0].Data[messageSize:]
	if binary.NativeEndian.Uint16(attribute[2:]) != peerAttribute {
		return ""
	}
	return socketTarget(strconv.FormatUint(uint64(binary.NativeEndian.Uint32(attribute[4:])), 10))
}
