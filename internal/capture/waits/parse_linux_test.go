package waits

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

// What threads wait for is tested on real hangs, with the verdicts in package diagnose.

const (
	lockLines = "pos:\t0\nlock:\t1: POSIX  ADVISORY  WRITE 412 fe:00:131 8 15\nlock:\t2: FLOCK  ADVISORY  READ 412 fe:00:131 0 EOF\n"
	tcp6Line  = "   0: 00000000000000000000000001000000:1F90 0000000000000000FFFF00000200A8C0:0016 01 00000000:00000000 00:00000000 00000000     0        0 77 1\n"
)

func TestParseLocks(t *testing.T) {
	locks := parseLocks([]byte(lockLines))
	assert.Equal(t, []fileLock{{"POSIX", true, 8, 15}, {"FLOCK", false, 0, math.MaxInt64}}, locks)
	assert.True(t, locks[0].conflicts(fileLock{"OFDLCK", false, 15, 20}))
	assert.False(t, locks[0].conflicts(fileLock{"POSIX", true, 16, 20}), "another range")
	assert.False(t, locks[0].conflicts(fileLock{"FLOCK", true, 0, 20}), "another family")
	assert.False(t, locks[1].conflicts(locks[1]), "both shared")
}

func TestParseSockets(t *testing.T) {
	sockets := map[string]socket{}
	parseSockets("tcp", []byte(tcp6Line), sockets)
	assert.Equal(t, map[string]socket{"socket:[77]": {protocol: "tcp", local: "[::1]:8080", remote: "192.168.0.2:22"}}, sockets)
}

func FuzzProcText(f *testing.F) {
	f.Add([]byte(lockLines))
	f.Add([]byte(tcp6Line))
	f.Fuzz(func(t *testing.T, text []byte) {
		sockets := map[string]socket{}
		parseSockets("tcp", text, sockets)
		parseSockets("unix", text, sockets)
		assert.LessOrEqual(t, len(sockets)+len(parseLocks(text)), len(text))
	})
}
