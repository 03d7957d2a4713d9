package procfile

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

func TestReadARealProcess(t *testing.T) {
	long := strings.Repeat("0", 20_000) + "99" // longer than one read
	pid := testprog.Start(t, "sleep", long)
	var stat Stat
	testprog.Until(t, "it sleeps", func() bool {
		stat, _ = ReadStat(pid)
		return stat.State == 'S'
	})
	assert.Equal(t, []any{"sleep", os.Getpid(), 1}, []any{stat.Name, stat.PPID, stat.Threads})
	assert.Equal(t, pid, ReadStatus(TaskDir(pid, pid)).TGID)
	assert.Equal(t, []string{"sleep", long}, Cmdline(pid))
	assert.False(t, stat.Kernel)
	assert.Contains(t, Environ(pid), "PATH="+os.Getenv("PATH"))
	text, err := Read(Dir(pid) + "/stat")
	require.NoError(t, err)
	own, _ := ParseStat(text)
	assert.Equal(t, stat, own, "procfs and the poll's parser")

	folder, err := Open(Dir(pid))
	require.NoError(t, err)
	defer folder.Close()
	name, err := folder.Read("comm")
	require.NoError(t, err)
	assert.Equal(t, "sleep\n", string(name))
	assert.True(t, IssuedSince(pid, pid))
	assert.False(t, IssuedSince(pid, MaxPID))
}

func TestChildren(t *testing.T) {
	const follower = "tail -s 0.05 --pid $$ -f /dev/null & " // ends with the shell
	shell := testprog.Start(t, "sh", "-c", follower+follower+"wait")
	if _, err := os.Stat(TaskDir(shell, shell) + "/children"); err != nil {
		assert.Empty(t, Children(shell), "a kernel without the file")
		return
	}
	testprog.Until(t, "both have started", func() bool { return len(Children(shell)) == 2 })
	for _, child := range Children(shell) {
		stat, _ := ReadStat(child)
		assert.Equal(t, shell, stat.PPID)
	}
}

func TestMissingProcess(t *testing.T) {
	_, ok := ReadStat(MaxPID)
	assert.False(t, ok)
	assert.Zero(t, ReadStatus(Dir(MaxPID)))
	_, err := Open(Dir(MaxPID))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestReadIsBounded(t *testing.T) {
	text, err := Read("/dev/zero")
	require.NoError(t, err)
	assert.Less(t, len(text), 3*maxSize)
}

func TestNumbers(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"10", "9", "self", "200"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	numbers, cut := Numbers(dir, 3)
	assert.Equal(t, []int{9, 10, 200}, numbers)
	assert.False(t, cut)
	numbers, cut = Numbers(dir, 2)
	assert.Len(t, numbers, 2)
	assert.True(t, cut)
}

// BenchmarkThreadStat is why a poll has a parser of its own.
func BenchmarkThreadStat(b *testing.B) {
	pid := os.Getpid()
	b.Run("own", func(b *testing.B) {
		tasks, err := Open(Dir(pid) + "/task")
		require.NoError(b, err)
		defer tasks.Close()
		for b.Loop() {
			text, _ := tasks.Read(strconv.Itoa(pid) + "/stat")
			if _, ok := ParseStat(text); !ok {
				b.Fatal("no stat")
			}
		}
	})
	b.Run("procfs", func(b *testing.B) {
		proc, err := procfs.NewDefaultFS()
		require.NoError(b, err)
		task, err := proc.Thread(pid, pid)
		require.NoError(b, err)
		for b.Loop() {
			if _, err := task.Stat(); err != nil {
				b.Fatal(err)
			}
		}
	})
}
