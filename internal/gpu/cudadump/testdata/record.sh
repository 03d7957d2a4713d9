#!/bin/bash
# Records the test dumps on an NVIDIA GPU. Needs nvcc, python3 and hangwatch.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p /tmp/scenes && cd /tmp/scenes && cp "$here/scenes.cu" .
nvcc -O2 -g -lineinfo -arch=sm_90 "$PWD/scenes.cu" -o lines
nvcc -O2 -arch=sm_90 "$PWD/scenes.cu" -o nolines
nvcc -G -g -arch=sm_90 "$PWD/scenes.cu" -o debug

# record NAME PROGRAM SCENE
record() {
  CUDA_COREDUMP_FILE=$PWD/$1.core hangwatch --idle 2500ms --gpu-dump -- "./$2" "$3" 7 || true
  python3 "$here/trim.py" "$1.core" "$here/$1.core.gz"
}

# The scene "store" leaves no dump.
for scene in straggler streams idle gather assert trap; do record "$scene" lines "$scene"; done
record nolines nolines straggler
record debug debug straggler
