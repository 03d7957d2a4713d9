package cpython

import (
	"path"
	"runtime"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// maxTID is the kernel's PID_MAX_LIMIT.
const maxTID = 1 << 22

// pthreadTID returns where glibc keeps the thread id in what a pthread_t
// points to, or 0 under another C library.
func pthreadTID(space *module.Space, r *reader) uint64 {
	glibc := space.Modules(func(file string) bool {
		name := path.Base(file)
		return strings.HasPrefix(name, "libc.so.6") || strings.HasPrefix(name, "libc-2.")
	})
	for _, m := range glibc {
		// For debuggers, 2.34 and later export the field's bits, count and offset.
		if at, _, ok := m.Symbol("_thread_db_pthread_tid"); ok && r.int32(at) == 32 {
			return uint64(r.int32(at + 8))
		}
	}
	switch {
	case len(glibc) == 0:
		return 0
	case runtime.GOARCH == "arm64":
		return 0xd0
	}
	return 0x2d0
}

// tid returns the id of a state's thread, or 0. The C library is asked first:
// 3.9 and 3.10 record no id, and early 3.11 keeps the parent's after a fork.
func (r *reader) tid(state, tidAt uint64) int {
	var tid int
	if tidAt != 0 {
		tid = r.int32(r.word(state+r.state.pthread) + tidAt)
	} else {
		tid = r.int32(state + r.state.nativeID)
	}
	if tid < 0 || tid > maxTID {
		return 0
	}
	return tid
}
