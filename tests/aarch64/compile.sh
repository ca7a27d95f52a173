#!/usr/bin/env bash
# Cross-compiles for AArch64 the files that depend on the processor.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages g++-aarch64-linux-gnu "${build_packages[@]}"
folder=build-aarch64-parts
# The wheel and Debian's packages are built with the stack protector.
cmake -S tests/aarch64 -B $folder -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_C_FLAGS=-fstack-protector-strong
cmake --build $folder --parallel "$(nproc)"

for library in "$folder"/preload/libkcache-*.so; do
  needs=$(aarch64-linux-gnu-readelf --wide --dynamic --dyn-syms "$library")
  if grep -E 'ld-linux|__getauxval' <<<"$needs"; then die "$library would keep a program with musl from starting"; fi
done
# A call in place of the jump would move the arguments on the stack, and change what RTLD_NEXT means.
for function in dlsym attached_dlsym thunk_0700; do
  code=$(aarch64-linux-gnu-objdump "--disassemble=$function" $folder/preload/libkcache-preload.so)
  grep -qE '\sbr\s+x1[67]$' <<<"$code" || die "$function() does not end in a jump on AArch64"
done
