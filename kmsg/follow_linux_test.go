package kmsg

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

func follow(t *testing.T, path string) *Follower {
	t.Helper()
	f, err := Follow(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func create(t testing.TB, path string) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func write(t testing.TB, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
}

func timing(log report.KernelLog) []string {
	return pick(log.Records, func(r report.KernelRecord) string { return fmt.Sprint(r.Class, " ", r.BeforeStart, " ", r.PID) })
}

func TestFollowMarksTheBacklogByPosition(t *testing.T) {
	for _, kind := range []string{"file", "fifo"} {
		t.Run(kind, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "log")
			if kind == "fifo" {
				require.NoError(t, unix.Mkfifo(path, 0o600))
			}
			w := create(t, path)
			write(t, w, "3,9,900,-;"+mesDown)
			f := follow(t, path)
			write(t, w, "3,1,100,-;"+mesDown+"\n3,2,101,-;"+gpu1+fault[:12])
			assert.Equal(t, []string{"firmware true 0", "firmware false 0"}, timing(f.Log()))
			write(t, w, fault[12:]+"\n")
			assert.Equal(t, []string{"firmware true 0", "firmware false 0", "page-fault false 0"}, timing(f.Log()))
			write(t, w, "3,3,102,-;"+gpu1+" in process a pid 7 thread a pid 7\n")
			log := f.Log()
			assert.Equal(t, []string{"firmware true 0", "firmware false 0", "page-fault false 7"}, timing(log))
			assert.True(t, log.Readable)
			assert.Equal(t, path, log.Source)

			require.NoError(t, f.Close())
			assert.Equal(t, log, f.Log())
		})
	}
}

func TestFollowNeverBlocks(t *testing.T) {
	lonely := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, unix.Mkfifo(lonely, 0o600))
	for _, path := range []string{lonely, os.DevNull, "/dev/zero"} {
		f := follow(t, path)
		f.Poll()
		assert.Equal(t, report.KernelLog{Readable: true, Source: path, Records: []report.KernelRecord{}}, f.Log())
	}
}

func TestFollowSurvivesTruncation(t *testing.T) {
	w := create(t, filepath.Join(t.TempDir(), "log"))
	write(t, w, mesDown+"\n"+strings.Repeat("noise\n", 100))
	f := follow(t, w.Name())
	f.Poll()
	require.NoError(t, w.Truncate(0))
	write(t, w, gpu1+fault+"\n")
	assert.Equal(t, []string{"firmware true 0", "page-fault false 0"}, timing(f.Log()))
}

func TestFollowReachesTheEndOfALongFile(t *testing.T) {
	w := create(t, filepath.Join(t.TempDir(), "log"))
	require.NoError(t, w.Truncate(1<<30))
	write(t, w, mesDown+"\n")
	f := follow(t, w.Name())
	write(t, w, gpu1+fault+"\n")
	assert.Equal(t, []string{"firmware true 0", "page-fault false 0"}, timing(f.Log()))
}

// A script answers each read with its next record or error, as the device does.
type script []any

func (s *script) Read(buf []byte) (int, error) {
	if len(*s) == 0 {
		return 0, io.EOF
	}
	next := (*s)[0]
	*s = (*s)[1:]
	if err, ok := next.(error); ok {
		return 0, err
	}
	return copy(buf, fmt.Sprintln(next)), nil
}

func (*script) Close() error { return nil }

func TestDevice(t *testing.T) {
	killed := func(priority, sequence int) string {
		return fmt.Sprintf("%d,%d,1,-;Out of memory: Killed process %[2]d (a)\n SUBSYSTEM=cpu", priority, sequence)
	}
	var backlog script
	for sequence := 1; sequence < batchSize; sequence++ {
		backlog = append(backlog, fmt.Sprintf("6,%d,1,-;eth0: link up", sequence))
	}
	backlog = append(backlog, killed(3, batchSize))
	for name, c := range map[string]struct {
		log, mark script
		want      []string
		lost      int
	}{
		"quiet run":       {script{killed(3, 5)}, nil, []string{"oom true 5"}, 0},
		"both sides":      {script{killed(3, 5), killed(3, 6)}, script{killed(3, 6)}, []string{"oom true 5", "oom false 6"}, 0},
		"comes mid-read":  {append(backlog, killed(3, 65)), script{io.EOF, killed(3, 65)}, []string{"oom true 64", "oom false 65"}, 0},
		"from user space": {script{killed(12, 5), killed(3, 6)}, script{killed(12, 5)}, []string{"oom false 6"}, 0},
		"overrun":         {script{killed(3, 5), unix.EPIPE, killed(3, 50)}, script{killed(3, 6)}, []string{"oom true 5", "oom false 50"}, 44},
		"early overrun":   {script{unix.EPIPE, killed(3, 50)}, script{unix.EPIPE}, []string{"oom false 50"}, 1},
		"full ring":       {script{unix.EPIPE, killed(3, 50)}, script{killed(3, 90)}, []string{"oom true 50"}, 0},
	} {
		log := (&Follower{source: &device{log: &c.log, mark: &c.mark}}).Log()
		assert.Equal(t, c.want, timing(log), name)
		assert.Equal(t, c.lost, log.Lost, name)
	}
	assert.False(t, (&Follower{source: &device{log: &script{unix.EIO}}}).Log().Readable)
}

// Whether the real log may be read depends on the machine; either way the answer must be of use.
func TestKernelsOwnLog(t *testing.T) {
	f, err := Follow("")
	if err != nil {
		assert.Contains(t, Explain("", err).Remedy, "SYSLOG")
		return
	}
	assert.True(t, f.Log().Readable)
	assert.NoError(t, f.Close())
}

func TestExplain(t *testing.T) {
	assert.Contains(t, Explain("", unix.ENOENT).Remedy, "add --device /dev/kmsg")
	assert.Contains(t, Explain(devicePath, unix.EPERM).Remedy, "CAP_SYSLOG")
	assert.Equal(t, "let this user read kern.log", Explain("kern.log", unix.EACCES).Remedy)
	assert.Equal(t, "run on Linux", Explain("", errors.ErrUnsupported).Remedy)

	dir := t.TempDir()
	_, err := Follow(dir)
	gap := Explain(dir, err)
	assert.Equal(t, "kernel_log", gap.Source)
	assert.Equal(t, "cannot read "+dir+": is a directory", gap.Reason)
}

func BenchmarkFollow(b *testing.B) {
	path := devicePath
	if f, err := Follow(path); err != nil {
		path = create(b, filepath.Join(b.TempDir(), "log")).Name()
	} else {
		require.NoError(b, f.Close())
	}
	for b.Loop() {
		f, err := Follow(path)
		require.NoError(b, err)
		require.NoError(b, f.Close())
	}
}
