// Package memory reads bytes that cannot be trusted: another process's memory,
// and the tables of its files.
package memory

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

const (
	pageSize = 4096
	slots    = 256
	// maxBytes keeps a garbage length from becoming an allocation.
	maxBytes = 64 << 20
)

// A Cache reads another process's memory in pages, and keeps at most 1 MiB of
// it. It is not safe for concurrent use.
type Cache struct {
	r io.ReaderAt
	// held is the number of the page in each slot plus one, or 0.
	held [slots]uint64
	// Go would read a fresh array to check its pointer, and the write that follows would fault a second time.
	pages [slots][]byte
}

// NewCache returns a cache over r, usually /proc/PID/mem. If r is nil, every read fails.
func NewCache(r io.ReaderAt) *Cache { return &Cache{r: r} }

// Reset forgets what was read, and keeps the buffers.
func (c *Cache) Reset() { clear(c.held[:]) }

// ReadAt implements io.ReaderAt.
func (c *Cache) ReadAt(p []byte, off int64) (int, error) {
	if c.r == nil || off < 0 || off > math.MaxInt64-pageSize-int64(len(p)) {
		return 0, unreadable(uint64(off))
	}
	if len(p) > 4*pageSize {
		return c.r.ReadAt(p, off)
	}
	for n := 0; n < len(p); {
		addr := uint64(off) + uint64(n)
		page := c.page(addr)
		if page == nil {
			// The source may hold part of a page, as a saved stack does.
			rest := make([]byte, len(p)-n)
			got, _ := c.r.ReadAt(rest, int64(addr))
			if n += copy(p[n:], rest[:got]); n < len(p) {
				return n, unreadable(uint64(off) + uint64(n))
			}
			break
		}
		n += copy(p[n:], page[addr%pageSize:])
	}
	return len(p), nil
}

// page returns the page that holds addr, or nil.
func (c *Cache) page(addr uint64) []byte {
	number := addr / pageSize
	slot := number % slots
	if c.held[slot] == number+1 {
		return c.pages[slot]
	}
	if c.r == nil || addr > math.MaxInt64-pageSize {
		return nil
	}
	if c.pages[slot] == nil {
		c.pages[slot] = make([]byte, pageSize)
	}
	c.held[slot] = 0
	if n, _ := c.r.ReadAt(c.pages[slot], int64(number*pageSize)); n < pageSize {
		return nil
	}
	c.held[slot] = number + 1
	return c.pages[slot]
}

// view is Bytes without a copy where it can be; the next read overwrites the result.
func (c *Cache) view(addr uint64, n int) ([]byte, error) {
	if at := int(addr % pageSize); at+n <= pageSize {
		if page := c.page(addr); page != nil {
			return page[at : at+n], nil
		}
	}
	return c.Bytes(addr, n)
}

// Uint64 reads a little-endian word.
func (c *Cache) Uint64(addr uint64) (uint64, error) {
	b, err := c.view(addr, 8)
	if err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint64(b), nil
}

// Uint32 reads a little-endian half word.
func (c *Cache) Uint32(addr uint64) (uint32, error) {
	b, err := c.view(addr, 4)
	if err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint32(b), nil
}

// Bytes returns a copy of n bytes, at most 64 MiB.
func (c *Cache) Bytes(addr uint64, n int) ([]byte, error) {
	if n < 0 || n > maxBytes {
		return nil, fmt.Errorf("%d bytes at %#x is not a plausible size", n, addr)
	}
	b := make([]byte, n)
	if got, _ := c.ReadAt(b, int64(addr)); got < n {
		return nil, unreadable(addr + uint64(got))
	}
	return b, nil
}

// CString reads up to a NUL. It cuts a longer string at limit bytes.
func (c *Cache) CString(addr uint64, limit int) (string, error) {
	var text []byte
	var chunk [256]byte
	for limit = min(limit, maxBytes); len(text) < limit; {
		at := addr + uint64(len(text))
		want := min(len(chunk), limit-len(text), pageSize-int(at%pageSize))
		n, _ := c.ReadAt(chunk[:want], int64(at))
		head, _, ended := bytes.Cut(chunk[:n], []byte{0})
		text = append(text, head...)
		if ended {
			break
		}
		if n < want {
			return "", unreadable(at + uint64(n))
		}
	}
	return string(text), nil
}

// ErrUnreadable is wrapped by the error of a read that the source refused.
var ErrUnreadable = errors.New("cannot read memory")

func unreadable(addr uint64) error { return fmt.Errorf("%w at %#x", ErrUnreadable, addr) }
