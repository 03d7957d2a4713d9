#!/bin/sh
# Builds the objects that internal/capture/shim embeds; `go generate ./...` runs it.
# It needs gcc for both machines: on Debian, gcc and gcc-aarch64-linux-gnu.
set -eu
cd "$(dirname "$0")"
hash=$(cat ../hangwatch.h preload.c next.h gpu.h crash.h signals.h stacks.h timer.h versions.map build.sh | sha256sum | cut -c1-32)

build() {
  goarch=$1 compiler=$2
  shift 2
  "$compiler" -std=gnu11 -O2 -Wall -Wextra -Werror -DHANGWATCH_WARNINGS -DSOURCE_HASH="\"$hash\"" \
    -shared -fPIC -nostdlib -ffreestanding -fno-stack-protector -fvisibility=hidden -fasynchronous-unwind-tables -fno-ident -fno-tree-loop-distribute-patterns \
    -Wl,--version-script=versions.map,--hash-style=both,--build-id=none,-z,now,-z,noexecstack,-z,noseparate-code,-s \
    "$@" preload.c -o "../../internal/capture/shim/shim_$goarch.so"
  chmod 644 "../../internal/capture/shim/shim_$goarch.so"
}

build amd64 x86_64-linux-gnu-gcc
build arm64 aarch64-linux-gnu-gcc -mno-outline-atomics -mbranch-protection=standard -Wl,-z,norelro
