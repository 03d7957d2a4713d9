package output

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPanicInAParserCostsOnlyItsLines(t *testing.T) {
	s := NewScanner(epoch)
	stream := s.Stream()
	stream.Scan([]byte("[ RUN      ] Queue.Drains\n"), second(1))

	s.tail.limit = -1 // the tail now slices out of range
	stream.Scan([]byte("lost\n"), second(2))
	assert.Len(t, s.Summary().Gaps, 1)
	name, _ := s.Test()
	assert.Empty(t, name, "its end may have been lost, and its limit must not fire")

	s.tail.limit = defaultTail
	stream.Scan([]byte("kept\n"), second(3))
	summary := s.Summary()
	require.NotEmpty(t, summary.Tail)
	assert.Equal(t, "kept", summary.Tail[len(summary.Tail)-1].Text)
	require.Len(t, summary.Gaps, 1)
	assert.Contains(t, summary.Gaps[0].Reason, "out of range")
}
