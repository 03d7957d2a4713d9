#!/bin/bash
# Checks hangwatch against real stalls on an NVIDIA GPU. Each ends by itself within seconds.
# Needs nvcc, cuda-gdb, PyTorch and user namespaces. usage: scripts/gpu-check.sh [HANGWATCH]
set -u
cd "$(dirname "$0")/.." || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
hangwatch=${1:-$work/hangwatch}
[ $# -gt 0 ] || CGO_ENABLED=0 go build -o "$hangwatch" ./cmd/hangwatch || exit
for source in examples/gpu_stall/stall.cu internal/gpu/cudadump/testdata/scenes.cu; do
  nvcc -O2 -g -lineinfo -arch=native "$PWD/$source" -o "$work/$(basename "$source" .cu)" || exit
done
passed=0 failed=0

# check NAME PATTERN... -- ARGUMENT...: the report's first screen must match every pattern.
check() {
  local name=$1 patterns=() pattern
  shift
  while [ "$1" != -- ]; do patterns+=("$1") && shift; done
  shift
  echo "== $name"
  "$hangwatch" "$@" 2>&1 | sed -n '/^hangwatch:/,$p' | head -25 | tee "$work/screen"
  for pattern in "${patterns[@]}"; do
    if ! grep -qE "$pattern" "$work/screen"; then
      echo "FAILED: no $pattern"
      failed=$((failed + 1))
      return
    fi
  done
  passed=$((passed + 1))
}

python3 -c 'import torch' || exit # the first import may be silent for longer than the limit
check "spinning wait" '^hangwatch: gpu-wait' '> run_step +stall.cu:14' -- --idle 3s -- "$work/stall" spin
check "blocking wait" '^hangwatch: gpu-wait' '> run_step +stall.cu:14' -- --idle 3s -- "$work/stall" block
check "PyTorch" '^hangwatch: gpu-wait' '> read_loss +stall.py:9' -- --idle 7s -- python3 examples/gpu_stall/stall.py
# torchrun listens on every interface, so it gets a network of its own, with loopback brought up.
loopback='import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])'
check "NCCL's flight recorder" 'started all_reduce where rank 1 started barrier' \
  -- --idle 10s -- unshare --net --map-root-user python3 -c "$loopback" \
  torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/gpu_stall/ranks.py
check "kernel's name" 'has not finished count_down' -- --idle 2s --gpu-debugger -- "$work/stall" spin
check "dump of a hang" '^hangwatch: gpu-wait' 'has not finished reduce_tiles<int>' 'await_ticket \(scenes.cu:19\)' \
  -- --idle 2s --gpu-dump -- "$work/scenes" straggler 7
check "dump of a fault" '^hangwatch: gpu-fault' 'gather faulted in fetch \(scenes.cu:37\)' -- --gpu-dump -- "$work/scenes" gather 0
check "dump of a trap" '^hangwatch: gpu-fault' 'give_up faulted at scenes.cu:52' -- --gpu-dump -- "$work/scenes" trap 0
check "fault just before the exit" '^hangwatch: gpu-fault' 'store_and_leave faulted' -- --gpu-dump -- "$work/scenes" store 0
check "assertion" '^hangwatch: gpu-fault' 'check_rows' 'threadIdx.x < rows' -- -- "$work/scenes" assert 0
: >"$work/empty" # the faults above would fill the screen
check "doctor" 'NVIDIA' -- doctor --kmsg "$work/empty"
echo "$passed passed, $failed failed"
[ "$failed" = 0 ]
