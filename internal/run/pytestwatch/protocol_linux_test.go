package pytestwatch

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
)

func TestMomentPartsProcessesWithinATick(t *testing.T) {
	m := moment{Boot: 1234 * time.Millisecond, PID: 500}
	assert.False(t, m.precedes(900, 1220*time.Millisecond))
	assert.False(t, m.precedes(500, 1230*time.Millisecond))
	assert.True(t, m.precedes(501, 1230*time.Millisecond))
	assert.True(t, m.precedes(2, 1240*time.Millisecond))
}

func TestYamaEnvironment(t *testing.T) {
	a := welcome{PID: 0x1f4, Environ: map[string]string{}}
	a.admitUnderYama([]string{"LD_PRELOAD=theirs.so", "TOKEN=secret"})
	assert.True(t, a.Yama)
	assert.Equal(t, "1f4", a.Environ["HANGWATCH_PTRACER"])
	ours, kept := strings.CutPrefix(a.Environ["LD_PRELOAD"], "theirs.so:")
	assert.True(t, kept && shim.IsObject(ours), a.Environ["LD_PRELOAD"])
	assert.NotContains(t, a.Environ, "TOKEN")
}

func linkFrom(t *testing.T, text string) *link {
	path := filepath.Join(t.TempDir(), "messages")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return &link{socket: file}
}

func TestMessageSentInTimeIsSeenAfterTheDeadline(t *testing.T) {
	var next order
	require.NoError(t, linkFrom(t, `{"do":"disarm"}`+"\n").receive(&next, now()-time.Second))
	assert.Equal(t, "disarm", next.Do)
}

func TestRefusesAnotherVersion(t *testing.T) {
	assert.ErrorContains(t, Serve(linkFrom(t, `{"protocol":99}`+"\n").socket), "different versions")
}

func TestRefusesAnEndlessLine(t *testing.T) {
	assert.ErrorContains(t, linkFrom(t, strings.Repeat("x", 2*maxLine)).receive(&order{}, never), "longer than")
}

func FuzzReceive(f *testing.F) {
	f.Add(`{"do":"arm","test":"a","deadline":1,"since":{"boot":2,"pid":3}}` + "\n{")
	f.Add("\n\n")
	f.Fuzz(func(t *testing.T, text string) {
		l := linkFrom(t, text)
		for range strings.Count(text, "\n") {
			require.NotErrorIs(t, l.receive(&order{}, never), io.EOF)
		}
		require.Error(t, l.receive(&order{}, never))
	})
}
