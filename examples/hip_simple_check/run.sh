#!/bin/sh
# Builds hangwatch and the example, and runs the hang to its report. The status is 124, as for any hang.
set -eu
cd "$(dirname "$0")"
CGO_ENABLED=0 go build -o ../../hangwatch ../../cmd/hangwatch
"${CXX:-c++}" -O2 -g -Wall -Wextra -Werror hip_simple_check.cpp -o hip_simple_check
exec ../../hangwatch --timeout 2s "$@" -- ./hip_simple_check
