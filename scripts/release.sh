#!/bin/sh
# Builds into dist/ the static binaries, the pytest plugin's wheel and their checksums.
#
#     scripts/release.sh [VERSION]
#
# VERSION is what `hangwatch --version` prints; the default comes from `git describe`.
# The wheel needs the packages build, setuptools and wheel, in python3 or in the interpreter that PYTHON names.
set -eu
cd "$(dirname "$0")/.."
version=${1:-$(git describe --tags --always --dirty)}

rm -rf dist python/build
mkdir dist
for arch in amd64 arm64; do
  CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "-X main.version=$version" \
    -o "dist/hangwatch-linux-$arch" ./cmd/hangwatch
done
"${PYTHON:-python3}" -m build --wheel --no-isolation --outdir dist python

cd dist
sha256sum -- hangwatch-linux-* *.whl | tee SHA256SUMS
