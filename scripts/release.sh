#!/bin/sh
# Builds into dist/, for amd64 and arm64, the static command and a wheel that holds it with the pytest plugin.
# It adds a wheel of the plugin alone, which pip takes on any other system, and the checksums.
#
#     scripts/release.sh [VERSION]
#
# VERSION, such as v1.2.0, is what `hangwatch --version` prints; the default comes from `git describe`.
# The wheels need the packages build, setuptools and wheel, in python3 or in the interpreter that PYTHON names.
set -eu
cd "$(dirname "$0")/.."
HANGWATCH_VERSION=${1:-$(git describe --tags --always --dirty)}
export HANGWATCH_VERSION

rm -rf dist
mkdir dist
for arch in amd64 arm64 none; do
  rm -rf python/build
  HANGWATCH_WHEEL_ARCH=$arch "${PYTHON:-python3}" -m build --wheel --no-isolation --outdir dist python
  [ $arch = none ] || cp python/build/scripts-*/hangwatch "dist/hangwatch-linux-$arch"
done
rm -rf python/build python/*.egg-info

cd dist
sha256sum -- hangwatch-linux-* *.whl | tee SHA256SUMS
