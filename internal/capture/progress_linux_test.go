package capture

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgressThroughAFile(t *testing.T) {
	for want, lines := range map[string][]string{
		"writing": {"step 1\n", "step 2\n", "step 3\n"},
		"":        {"10:00:01 no answer\n", "10:00:02 no answer\n", "10:00:03 no answer\n"},
	} {
		file, err := os.Create(filepath.Join(t.TempDir(), "log"))
		require.NoError(t, err)
		defer file.Close()
		var marks []Marks
		for _, line := range lines {
			_, err := file.WriteString(line)
			require.NoError(t, err)
			marks = append(marks, Marks{})
			marks[len(marks)-1].addFile(os.Getpid(), int(file.Fd()))
		}
		if want != "" {
			want += " " + file.Name()
		}
		assert.Equal(t, want, Progress(true, marks[0], marks[1], marks[2]))
		assert.Empty(t, Progress(true, marks[0], marks[2], marks[2]), "it has stopped")
	}
}
