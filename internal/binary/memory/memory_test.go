package memory

import (
	"bytes"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A region is memory that is readable only from start on.
type region struct {
	start int64
	data  []byte
	reads int
}

func (r *region) ReadAt(p []byte, off int64) (int, error) {
	if r.reads++; off < r.start {
		return 0, io.ErrUnexpectedEOF
	}
	return bytes.NewReader(r.data).ReadAt(p, off-r.start)
}

func TestCacheReadsEachPageOnceUntilReset(t *testing.T) {
	r := &region{start: pageSize, data: bytes.Repeat([]byte{1}, 2*pageSize)}
	c := NewCache(r)
	for addr := uint64(pageSize); addr < 3*pageSize-8; addr += 3 {
		word, err := c.Uint64(addr)
		require.NoError(t, err)
		require.EqualValues(t, 0x0101010101010101, word)
	}
	assert.Equal(t, 2, r.reads)

	r.data[0] = 2
	c.Reset()
	word, err := c.Uint32(pageSize)
	require.NoError(t, err)
	assert.EqualValues(t, 0x01010102, word)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		c.Reset()
		_, _ = c.Uint64(pageSize)
	}))
}

func TestCacheRefusesWhatIsNotThere(t *testing.T) {
	c := NewCache(&region{start: pageSize, data: make([]byte, pageSize)})
	for _, addr := range []uint64{0, 2*pageSize - 4, math.MaxInt64 - 3, math.MaxUint64 - 3} {
		_, err := c.Uint64(addr)
		assert.ErrorIs(t, err, ErrUnreadable, "%#x", addr)
	}
	for _, size := range []int{-1, maxBytes + 1} {
		_, err := c.Bytes(pageSize, size)
		assert.ErrorContains(t, err, "not a plausible size")
	}
	_, err := NewCache(nil).Uint32(pageSize)
	assert.ErrorIs(t, err, ErrUnreadable)
}

func TestCString(t *testing.T) {
	long := strings.Repeat("x", 5000)
	c := NewCache(&region{start: 100, data: []byte(long + "\x00unended")})
	text, err := c.CString(100, 8000)
	require.NoError(t, err)
	assert.Equal(t, long, text)
	text, err = c.CString(100, 3)
	require.NoError(t, err)
	assert.Equal(t, "xxx", text)
	_, err = c.CString(5101, 100)
	assert.ErrorIs(t, err, ErrUnreadable)
}

func TestCursor(t *testing.T) {
	c := At([]byte("\xe5\x8e\x26\xc0\xbb\x78\xfe\xffname\x00\x01"), 0)
	assert.EqualValues(t, 624485, c.ULEB())
	assert.EqualValues(t, -123456, c.SLEB())
	assert.EqualValues(t, -2, c.Int(2))
	assert.Equal(t, "name", string(c.CString()))
	assert.False(t, c.Failed())
	assert.Zero(t, c.Uint(2))
	c.Seek(0)
	assert.True(t, c.Failed())
	assert.False(t, c.More())
}

func TestGuardTurnsAPanicIntoAnError(t *testing.T) {
	assert.NoError(t, Guard(func() {}))
	assert.ErrorContains(t, Guard(func() { panic("bad table") }), "bad table")
}

func FuzzCacheAgreesWithItsSource(f *testing.F) {
	f.Add(uint16(0), uint16(4090), uint16(20))
	f.Add(uint16(100), uint16(9000), uint16(30000))
	data := make([]byte, 5*pageSize)
	for i := range data {
		data[i] = byte(i * 7 / 3)
	}
	f.Fuzz(func(t *testing.T, start, addr, size uint16) {
		r := &region{start: int64(start), data: data}
		want, got := make([]byte, size), make([]byte, size)
		wantN, _ := r.ReadAt(want, int64(addr))
		n, err := NewCache(r).ReadAt(got, int64(addr))
		require.Equal(t, want[:wantN], got[:n])
		require.True(t, n == int(size) || err != nil)
	})
}
