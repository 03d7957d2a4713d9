package pytestwatch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// restartTime is how long an exec may take. It waits for the GPU's driver to free what the process held.
const restartTime = 30 * time.Second

// abandon delivers the report without the plugin, and ends pytest and all that it started. It returns io.EOF.
func (w *watcher) abandon(arm order, rep *report.Report, why string) error {
	text := rep.Text()
	if why != "" {
		text += "\nhangwatch: " + why + ", so this pytest process was ended\n"
	}
	left := arm.canFail() && w.leaveLastWords(arm, text) == nil
	restarts := left && w.Restart > 0
	switch {
	case !left:
		say(text)
	case restarts:
		// The failures are printed at the session's end, which a cancelled job never reaches.
		verdict, _, _ := strings.Cut(text, "\n\n")
		say(verdict + "\nhangwatch: starting pytest again, to go on after it\n\n")
	}
	w.publish(rep)
	if survivors := end(w.sessionsChildren()); len(survivors) > 0 {
		say(fmt.Sprintf("hangwatch: still alive after SIGKILL: pids %v\n", survivors))
	}

	switch {
	case restarts && w.restart():
		return io.EOF
	case restarts:
		_ = os.Remove(w.LastWords)
		say(text + "hangwatch: it could not be started again\n")
	case w.Restart > 0:
		w.restart()
	}
	if w.pytestLives() {
		_ = unix.Kill(w.PID, unix.Signal(w.Kill))
	}
	return io.EOF
}

func (w *watcher) sessionsChildren() []procpoll.Process {
	return slices.DeleteFunc(w.tree().Processes, func(p procpoll.Process) bool {
		return p.PID == w.PID || p.PID == os.Getpid() || !w.Session.precedes(p.PID, p.Started)
	})
}

func (w *watcher) leaveLastWords(arm order, text string) error {
	file, err := os.OpenFile(w.LastWords, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	words := lastWords{Test: arm.Test, Phase: arm.Phase, Text: arm.Prefix + text, Seconds: (now() - arm.Began).Seconds()}
	words.Stdout, words.Stderr = w.captured()
	if w.Log != 0 && arm.Phase != "collect" {
		words.Log = w.endOfFile(w.Log)
	}
	if err = errors.Join(json.NewEncoder(file).Encode(words), file.Close()); err != nil {
		_ = os.Remove(w.LastWords)
	}
	return err
}

// restart signals pytest, and reports whether a successor has taken its last words.
func (w *watcher) restart() bool {
	if !w.pytestLives() || !procfile.ReadStatus(procfile.Dir(w.PID)).Caught.Has(w.Restart) {
		return false
	}
	_, err := os.Stat(w.LastWords)
	hadWords := err == nil
	_ = unix.Kill(w.PID, unix.Signal(w.Restart))
	_ = unix.Kill(w.PID, unix.SIGCONT)
	for deadline := now() + restartTime; now() < deadline; time.Sleep(nap) {
		lives := w.pytestLives()
		if _, err := os.Stat(w.LastWords); hadWords && err != nil {
			return true
		}
		if !lives {
			break
		}
	}
	return false
}
