package stall

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type recorder []string

func (r *recorder) Write(p []byte) (int, error) {
	*r = append(*r, string(p))
	return len(p), nil
}

func send(w io.Writer, text string, patience time.Duration) error {
	return Guard(func(still time.Duration) bool { return still > patience }, func(watched Wrap) error {
		_, err := io.WriteString(watched(w), text)
		return err
	})
}

func TestPiecesEndAtLineEnds(t *testing.T) {
	lines, unbroken := strings.Repeat("thirteen long\n", 1000), strings.Repeat("x", 3*piece)
	var writes recorder
	require.NoError(t, send(&writes, lines+unbroken, time.Hour))
	assert.Equal(t, lines+unbroken, strings.Join(writes, ""))
	for _, written := range writes {
		assert.LessOrEqual(t, len(written), piece)
		assert.True(t, strings.HasSuffix(written, "\n") || strings.HasPrefix(written, "x"))
	}
}

func TestStuckReaderIsGivenUp(t *testing.T) {
	reader, writer := io.Pipe()
	require.ErrorIs(t, send(writer, "anyone?", 0), ErrStalled)
	require.NoError(t, reader.Close())
	assert.ErrorIs(t, send(writer, "anyone?", time.Hour), io.ErrClosedPipe)
}
