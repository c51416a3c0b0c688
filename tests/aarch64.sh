#!/usr/bin/env bash
# Runs the tests of native code on an AArch64 Python under qemu-user, with NEON's 128-bit vectors.
#
#     tests/aarch64.sh FOLDER [PYTEST ARGUMENTS...]
#
# It needs qemu-aarch64 and micromamba, and keeps what it installs in FOLDER.
set -euo pipefail
folder=$(realpath -m "$1")
shift
cd "$(dirname "$0")/.."

if [ ! -d "$folder/python" ]; then
  micromamba create -q -y -p "$folder/python" -c conda-forge --platform linux-aarch64 \
    python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
fi
python3 -m pip install -q --upgrade --target "$folder/packages" --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
  --platform manylinux2014_aarch64 --only-binary=:all: . pytest hypothesis

# An emulated process cannot start another, so the tests that do are left out.
[ $# -gt 0 ] || set -- tests/backends/test_{flows,narrow_products,weights}.py tests/runtime \
  tests/end_to_end/test_differential.py -k "not (avx or process or imports or ctrl_c)"
QEMU_LD_PREFIX="$folder/python/aarch64-conda-linux-gnu/sysroot" \
  LD_LIBRARY_PATH="$folder/python/lib" PYTHONPATH="$folder/packages" \
  qemu-aarch64 -cpu neoverse-n1 "$folder/python/bin/python3.11" -m pytest -q "$@"
