package waits

import (
	"math"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

// What threads wait for is tested on real hangs, with the verdicts in package diagnose.

const lockLines = "pos:\t0\nlock:\t1: POSIX  ADVISORY  WRITE 412 fe:00:131 8 15\nlock:\t2: FLOCK  ADVISORY  READ 412 fe:00:131 0 EOF\n"

func TestParseLocks(t *testing.T) {
	locks := parseLocks([]byte(lockLines))
	assert.Equal(t, []fileLock{{"POSIX", true, 8, 15}, {"FLOCK", false, 0, math.MaxInt64}}, locks)
	assert.True(t, locks[0].conflicts(fileLock{"OFDLCK", false, 15, 20}))
	assert.False(t, locks[0].conflicts(fileLock{"POSIX", true, 16, 20}), "another range")
	assert.False(t, locks[0].conflicts(fileLock{"FLOCK", true, 0, 20}), "another family")
	assert.False(t, locks[1].conflicts(locks[1]), "both shared")
}

func TestSocketsFindTheirPeers(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Write([]byte("hello"))
	require.NoError(t, err)
	ours := func() socket {
		for _, s := range readSockets("/proc/self") {
			if s.local == client.LocalAddr().String() && s.remote == listener.Addr().String() {
				return s
			}
		}
		return socket{}
	}
	testprog.Until(t, "the bytes arrive", func() bool { return ours().unread == 5 })
	assert.True(t, ours().unaccepted)
	assert.True(t, readSockets("/proc/self")[ours().peer].listening)

	server, err := listener.Accept()
	require.NoError(t, err)
	defer server.Close()
	assert.Equal(t, client.LocalAddr().String(), readSockets("/proc/self")[ours().peer].remote)
}

func FuzzLocks(f *testing.F) {
	f.Add([]byte(lockLines))
	f.Fuzz(func(t *testing.T, text []byte) { assert.LessOrEqual(t, len(parseLocks(text)), len(text)) })
}
