package capture

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestBoundedReadGivesWhatIsThere(t *testing.T) {
	file := &memoryFile{path: filepath.Join(t.TempDir(), "mem")}
	require.NoError(t, os.WriteFile(file.path, []byte("abcdef"), 0o600))
	file.boundReads()
	got := make([]byte, 4)
	n, err := file.ReadAt(got, 1)
	require.NoError(t, err)
	assert.Equal(t, "bcde", string(got[:n]))
	n, err = file.ReadAt(got, 4)
	require.ErrorIs(t, err, unix.EIO)
	assert.Equal(t, "ef", string(got[:n]))
	assert.False(t, file.hasStalled())
}

func TestBoundedReadLeavesABlockedOneBehind(t *testing.T) {
	file := &memoryFile{path: filepath.Join(t.TempDir(), "mem")}
	require.NoError(t, unix.Mkfifo(file.path, 0o600)) // its open blocks until a writer comes
	file.boundReads()
	_, err := file.ReadAt(make([]byte, 1), 0)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.True(t, file.hasStalled())

	writer, err := os.OpenFile(file.path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer writer.Close()
	_, err = file.ReadAt(make([]byte, 1), 0)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded, "no other read is tried")
}
