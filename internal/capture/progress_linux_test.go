package capture

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/usercode"
	"github.com/hangwatch/hangwatch/report"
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

func TestMarkUser(t *testing.T) {
	for _, c := range []struct {
		frame report.Frame
		user  bool
	}{
		{report.Frame{Module: "/ci/test", Function: "run", File: "/ci/test.c", Line: 3}, true},
		{report.Frame{Module: "/ci/test", Function: "_private", File: "/ci/test.c", Line: 3}, true},
		{report.Frame{Module: "/ci/stripped", Function: "run"}, true},
		{report.Frame{Module: "/ci/stripped"}, false},
		{report.Frame{Module: "/ci/test", Function: "lock", File: "/usr/include/c++/12/mutex", Line: 3}, false},
		{report.Frame{Module: "/usr/lib/libz.so.1", Function: "inflate"}, false},
		{report.Frame{Module: "/env/lib/libstdc++.so.6", Function: "execute_native_thread_routine"}, false},
		{report.Frame{Language: "python", Function: "step", File: "/ci/train.py", Line: 3}, true},
		{report.Frame{Language: "python", Function: "step", File: "/env/lib/python3.12/site-packages/torch/optim.py", Line: 3}, false},
		{report.Frame{Language: "go", Function: "harness.wait", File: "/ci/wait.go", Line: 3}, true},
		{report.Frame{Language: "go", Function: "net/http.Get", File: "/go/src/net/http/client.go", Line: 3}, false},
	} {
		frames := []report.Frame{c.frame}
		usercode.Mark(frames)
		assert.Equal(t, c.user, frames[0].User, "%+v", c.frame)
	}
}
