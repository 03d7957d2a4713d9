#!/bin/sh
# build.sh DIR: builds DIR/standin, and the library that it preloads.
set -eu
here=$(dirname "$0")
compile() { "${CC:-cc}" -O1 -g -Wall -Wextra -Werror -I"$here" "$@"; }
compile "$here/main.c" "$here/files.c" "$here/driver.c" "$here/gpu.c" -o "$1/standin"
compile -shared -fPIC "$here/libdrm.c" -o "$1/libdrm_standin.so"
