package procfile

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// Foreign reports whether /proc belongs to another PID namespace, as after
// `unshare --pid` without --mount-proc. Its numbers then name other processes
// than ours do, so nothing may be read or signalled by them.
func Foreign() bool { return foreign() }

var foreign = sync.OnceValue(func() bool {
	status, err := Read("/proc/self/status")
	if err != nil {
		_, noLink := os.Lstat("/proc/self")
		return noLink == nil && os.IsNotExist(err) // it is mounted, and we are not in it
	}
	// NSpid holds our id in each namespace from that of /proc inwards. Two of them may be equal by chance.
	return len(strings.Fields(Field(status, "NSpid"))) > 1 || Field(status, "Tgid") != strconv.Itoa(os.Getpid())
})
