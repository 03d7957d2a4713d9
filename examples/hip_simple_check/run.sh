#!/bin/sh
# Builds hangwatch and the example, and runs it on a stand-in for a GPU that has stopped taking work.
# It needs hipcc (apt install hipcc libamdhip64-dev), and no GPU. The status is 124, as for any hang.
set -eu
cd "$(dirname "$0")"
command -v hipcc >/dev/null || { echo "$0: hipcc is not installed; on Debian: apt install hipcc libamdhip64-dev" >&2; exit 125; }
mkdir -p build
CGO_ENABLED=0 go build -o ../../hangwatch ../../cmd/hangwatch
../../internal/gpu/standin/build.sh build
# HCC_AMDGPU_TARGET keeps hipcc from looking for a GPU.
HCC_AMDGPU_TARGET=gfx90a hipcc -g -Wall -Wextra -Werror -Wno-unused-command-line-argument hip_simple_check.hip -o hip_simple_check
exec build/standin --dead-streams -- ../../hangwatch --idle 5s "$@" -- ./hip_simple_check
