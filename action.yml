name: hangwatch
description: Run a step under a time limit and, if it hangs, say where, why and who is to blame.

inputs:
  run:
    description: The step's script, which bash runs with -e and pipefail.
    required: true
  timeout:
    description: The limit for the whole step, such as 90, 20m or 1h30m; 0 for none. Without any limit it is 5m.
  idle:
    description: The limit for silence on stdout and stderr.
  test-timeout:
    description: The limit for each test of GoogleTest, Catch2, CTest, pytest or go test.
  flags:
    description: More flags for hangwatch. Quotes group words, and nothing is expanded.
  working-directory:
    description: Where the script runs.
    default: .
  artifact:
    description: The name under which a failed step's reports are uploaded. By default, the job's with a random ending.
  upload:
    description: Set it to false to upload nothing.
    default: "true"

outputs:
  reports:
    description: The folder with hangwatch.json, hangwatch.html and hangwatch.xml (JUnit).
    value: ${{ steps.watch.outputs.reports }}

runs:
  using: composite
  steps:
    - id: watch
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        HANGWATCH_INPUT_RUN: ${{ inputs.run }}
        HANGWATCH_INPUT_TIMEOUT: ${{ inputs.timeout }}
        HANGWATCH_INPUT_IDLE: ${{ inputs.idle }}
        HANGWATCH_INPUT_TEST_TIMEOUT: ${{ inputs.test-timeout }}
        HANGWATCH_INPUT_FLAGS: ${{ inputs.flags }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action.sh"
    - if: always() && steps.watch.outcome != 'success' && steps.watch.outputs.reports && inputs.upload != 'false'
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact || steps.watch.outputs.artifact }}
        path: ${{ steps.watch.outputs.reports }}
        if-no-files-found: ignore
