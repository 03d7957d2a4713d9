#!/bin/bash
# Runs the step of the GitHub action in action.yml. Its inputs arrive as variables, so none is read as code but `run`.
set -euo pipefail

fail() {
  echo "::error title=hangwatch::$1"
  exit 125
}

[ "$(uname -s)" = Linux ] || fail "hangwatch needs a Linux runner"
[ -n "$HANGWATCH_INPUT_RUN" ] || fail "the input run is empty"
work=$(mktemp -d "$RUNNER_TEMP/hangwatch.XXXXXXXX")
printf '%s\n' "$HANGWATCH_INPUT_RUN" >"$work/step.sh"

reports=$work/reports
mkdir "$reports"
name=${reports//%/%%}/hangwatch
flags=("--json=$name.json" "--html=$name.html" "--junit=$name.xml")
[ -z "$HANGWATCH_INPUT_TIMEOUT" ] || flags+=("--timeout=$HANGWATCH_INPUT_TIMEOUT")
[ -z "$HANGWATCH_INPUT_IDLE" ] || flags+=("--idle=$HANGWATCH_INPUT_IDLE")
[ -z "$HANGWATCH_INPUT_TEST_TIMEOUT" ] || flags+=("--test-timeout=$HANGWATCH_INPUT_TEST_TIMEOUT")
# xargs splits at spaces and honours quotes, and expands nothing.
xargs -r printf '%s\0' <<<"$HANGWATCH_INPUT_FLAGS" >"$work/flags" || fail "the input flags has a quote that is not closed"
mapfile -d '' -O ${#flags[@]} flags <"$work/flags"

# setup-go is not used, as it would change which Go the job's own steps get.
if ! hangwatch=$(command -v "${HANGWATCH_BIN:-hangwatch}"); then
  [ -z "${HANGWATCH_BIN:-}" ] || fail "HANGWATCH_BIN names no executable file"
  command -v go >/dev/null || fail "neither hangwatch nor Go is on PATH: install hangwatch's wheel, or Go, in an earlier step"
  hangwatch=$work/hangwatch
  env -u GOOS -u GOARCH CGO_ENABLED=0 GOFLAGS=-buildvcs=false GOTOOLCHAIN=auto GOWORK=off \
    go build -C "$GITHUB_ACTION_PATH" -o "$hangwatch" ./cmd/hangwatch || fail "Go could not build hangwatch"
fi

# A word that is no flag would be taken for the command. This runs nothing, and reaches --help only if there is none.
answer=$("$hangwatch" --version "${flags[@]}" --help)
[[ $answer == *Usage:* ]] || fail "the input flags holds a word that is no flag, or a flag without its value"

# No two artifacts of a workflow run may share a name, and a matrix runs the same step many times.
printf 'reports=%s\nartifact=%s\n' "$reports" "hangwatch-$GITHUB_JOB-${work##*.}" >>"$GITHUB_OUTPUT"

unset "${!HANGWATCH_INPUT_@}"
# When a job is cancelled, the runner signals only the step's own process.
exec "$hangwatch" "${flags[@]}" -- bash --noprofile --norc -eo pipefail "$work/step.sh"
