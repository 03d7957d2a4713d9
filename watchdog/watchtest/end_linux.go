package watchtest

import (
	"os"
	"syscall"

	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/procpoll"
)

func endChildren() {
	watch.End(procpoll.Tree{Root: os.Getpid()}, &procpoll.Sample{}, syscall.SIGTERM, watch.DefaultKillAfter, func() {})
}
