#!/usr/bin/env bash
# Runs the kernels' tests under AddressSanitizer and UBSan. Needs GCC and the dev extra.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cp -r src/sensiscan "$scratch"
flags="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -g1"
CFLAGS=$flags LDFLAGS=$flags python setup.py --quiet build_ext --force \
    --build-lib "$scratch" --build-temp "$scratch/objects"

export PYTHONPATH=$scratch
# Python does not free all memory at exit; the kernels allocate none.
export ASAN_OPTIONS=detect_leaks=0
# The C++ library must be loaded before ASan starts, or OpenCV's exceptions abort.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) libstdc++.so.6"
export LD_PRELOAD
python -c 'import sensiscan.kernels._native as k; assert b"__asan" in open(k.__file__, "rb").read()'
python -m pytest -q -n0 --capture=sys tests/kernels/test_{native,jpeg_dc,signature_search,trof,flow,fisher}.py
