#!/usr/bin/env bash
# Makes the folder dist/kcache-gpu-check, which holds kcache, its GPU tests and the libraries that they need.
# Copy it to a machine with a GPU, a driver and CUDA 13, and start its "run" there.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh
# shellcheck source=packaging/relocatable.sh
source packaging/relocatable.sh

limit_mib=60
test_programs=(describe-gpu library-tests link-direct load-ptx nvrtc-direct timed-compile)

install_packages "${build_packages[@]}" binutils libbenchmark-dev libgmock-dev libgtest-dev patchelf
provide_toolkit
build -DBUILD_TESTING=ON
tree=$PWD/dist/kcache-gpu-check
rm -rf "$tree"
install_tree "$tree"
for program in "${test_programs[@]}"; do install -s "build/bin/$program" "$tree/bin"; done
install -s build/bin/kcached-without-s3 "$tree/bin/kcached"
carry_libraries "$tree"

cp -r --parents tests/kernels tests/gpu_check/{check_ptx.sh,framework.py,time_hits.sh,workloads.py} "$tree"
cp --parents tests/bench/whole_jobs.py tests/bench/jobs/*.py "$tree"
install tests/gpu_check/run.sh "$tree/run"
find "$tree"/{bin,lib,libexec} -type f \( -executable -o -name '*.so*' \) -exec objdump -p {} + |
  grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1 >"$tree/glibc-version"

size_mib=$(du -s --apparent-size --block-size=1M "$tree" | cut -f 1)
((size_mib < limit_mib)) || die "$tree takes $size_mib MiB, and must stay under $limit_mib"
say "It takes $size_mib MiB, and needs glibc $(<"$tree/glibc-version") or newer"
echo dist/kcache-gpu-check
