// Package scripts tests the GitHub action, by doing to its step what a runner does.
package scripts

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

type action struct {
	Inputs map[string]struct{ Default string }
	Runs   struct{ Steps []yaml.Node }
}

func readAction(t *testing.T) (a action) {
	text, err := os.ReadFile("../action.yml")
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &a))
	return a
}

type inputs map[string]string

var inputReference = regexp.MustCompile(`\$\{\{ inputs\.([\w-]+) \}\}`)

// step returns the action's first step, to be run in a folder of its own, which is its RUNNER_TEMP too.
func step(t *testing.T, given inputs, environ ...string) *exec.Cmd {
	a := readAction(t)
	var first struct {
		Run string
		Env map[string]string
	}
	require.NoError(t, a.Runs.Steps[0].Decode(&first))
	expand := func(text string) string {
		return inputReference.ReplaceAllStringFunc(text, func(reference string) string {
			name := inputReference.FindStringSubmatch(reference)[1]
			return cmp.Or(given[name], a.Inputs[name].Default)
		})
	}
	root, err := filepath.Abs("..")
	require.NoError(t, err)

	cmd := exec.Command(testprog.Tool(t, "bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", expand(first.Run))
	cmd.Dir = filepath.Join(t.TempDir(), "100%p sure")
	require.NoError(t, os.Mkdir(cmd.Dir, 0o755))
	cmd.Env = append(os.Environ(), "GITHUB_ACTIONS=true", "GITHUB_JOB=unit", "GITHUB_ACTION_PATH="+root,
		"RUNNER_TEMP="+cmd.Dir, "GITHUB_OUTPUT="+cmd.Dir+"/outputs", "GITHUB_STEP_SUMMARY="+cmd.Dir+"/summary")
	cmd.Env = append(cmd.Env, environ...)
	for name, value := range first.Env {
		cmd.Env = append(cmd.Env, name+"="+expand(value))
	}
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd, status int) string {
	t.Helper()
	out, _ := cmd.CombinedOutput()
	require.Equal(t, status, cmd.ProcessState.ExitCode(), "%s", out)
	return string(out)
}

// reportsOf returns the folder that the action would upload.
func reportsOf(t *testing.T, cmd *exec.Cmd) string {
	text, err := os.ReadFile(cmd.Dir + "/outputs")
	require.NoError(t, err)
	outputs := regexp.MustCompile(`^reports=(.*)\nartifact=hangwatch-unit-\w{8}\n$`).FindSubmatch(text)
	require.NotNil(t, outputs, "%s", text)
	return string(outputs[1])
}

func TestAction(t *testing.T) {
	// With no binary to be found, the action builds one.
	first := step(t, inputs{"run": "echo one\nsleep 3600", "timeout": "300ms"},
		"HANGWATCH_BIN=", "PATH="+filepath.Dir(testprog.Tool(t, "go"))+":/usr/bin:/bin")
	assert.Regexp(t, `(?s)^one\n.*\n::error `, run(t, first, 124))
	for _, ending := range []string{"json", "html", "xml"} {
		assert.FileExists(t, reportsOf(t, first)+"/hangwatch."+ending)
	}
	built := "HANGWATCH_BIN=" + filepath.Dir(reportsOf(t, first)) + "/hangwatch"

	t.Run("as a plain step", func(t *testing.T) {
		assert.Empty(t, run(t, step(t, inputs{"run": "env | grep ^HANGWATCH_INPUT || true"}, built), 0))
		assert.Empty(t, run(t, step(t, inputs{"run": "(exit 3) | cat\necho went on"}, built), 3))
	})
	t.Run("flags", func(t *testing.T) {
		flags := "--heartbeat 0\n--on-hang 'echo the  hook ran'"
		out := run(t, step(t, inputs{"run": "sleep 3600", "idle": "300ms", "flags": flags}, built), 124)
		assert.Contains(t, out, "the hook ran")
	})
	t.Run("cancelled", func(t *testing.T) {
		cmd := step(t, inputs{"run": "echo; exec sleep 3600"}, built)
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		_, err = stdout.Read(make([]byte, 1))
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		require.Error(t, cmd.Wait())
		text, err := os.ReadFile(reportsOf(t, cmd) + "/hangwatch.json")
		require.NoError(t, err)
		assert.Contains(t, string(text), `"interrupted"`)
	})
	t.Run("inputs stay text", func(t *testing.T) {
		for _, name := range []string{"timeout", "idle", "test-timeout", "flags"} {
			for _, text := range []string{"$(touch ran)", `1"; touch ran; "`, "1 --on-hang='touch ran'", "1\n::warning::ran", "'"} {
				if name == "flags" {
					text = "--poll " + strings.ReplaceAll(text, "--on-hang", "")
				}
				cmd := step(t, inputs{"run": "touch ran", name: text}, built)
				out, err := cmd.CombinedOutput()
				assert.Error(t, err, "%s: %s", name, text)
				assert.NotRegexp(t, `(?m)^::warning`, string(out))
				assert.NoFileExists(t, cmd.Dir+"/ran")
			}
		}
	})
	t.Run("flags name no command", func(t *testing.T) {
		for _, flags := range []string{"touch ran", "-- touch ran"} {
			cmd := step(t, inputs{"run": "true", "flags": flags}, built)
			run(t, cmd, 125)
			assert.NoFileExists(t, cmd.Dir+"/ran")
		}
	})
	t.Run("what is missing", func(t *testing.T) {
		assert.Contains(t, run(t, step(t, nil, built), 125), "run is empty")
		assert.Contains(t, run(t, step(t, inputs{"run": "true"}, "HANGWATCH_BIN=/no/such/file"), 125), "HANGWATCH_BIN")
	})
}

// actionlint reads only the metadata of an action that a workflow uses. So the steps are given to it as a job too.
func TestActionlint(t *testing.T) {
	actionlint := testprog.Tool(t, cmp.Or(os.Getenv("HANGWATCH_TEST_ACTIONLINT"), "actionlint"))
	type object = map[string]any
	a, declared := readAction(t), object{}
	for name := range a.Inputs {
		declared[name] = object{"type": "string"}
	}
	workflow, err := yaml.Marshal(object{
		"on": object{"workflow_call": object{"inputs": declared}},
		"jobs": object{
			"steps": object{"runs-on": "ubuntu-latest", "steps": a.Runs.Steps},
			"use":   object{"runs-on": "ubuntu-latest", "steps": []object{{"uses": "./", "with": object{"run": "./test", "timeout": "20m"}}}},
		},
	})
	require.NoError(t, err)

	repository := t.TempDir()
	for _, folder := range []string{"/.git", "/.github/workflows"} {
		require.NoError(t, os.MkdirAll(repository+folder, 0o755))
	}
	require.NoError(t, os.WriteFile(repository+"/.github/workflows/test.yml", workflow, 0o644))
	testprog.Run(t, "cp", "../action.yml", repository)
	lint := exec.Command(actionlint)
	lint.Dir = repository
	run(t, lint, 0)
}
