#!/usr/bin/env bash
# Installs what is missing, builds kcache, and shows a real kernel compiled and then served warm.
# It needs no GPU, and uses a daemon and a store of its own that are gone afterwards.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages "${build_packages[@]}"
provide_toolkit
build -DBUILD_TESTING=OFF

scratch=$(mktemp -d)
export KCACHE_SOCKET=$scratch/kcached.sock XDG_CACHE_HOME=$scratch
trap 'build/bin/cachectl stop &>/dev/null || true; rm -rf "$scratch"' EXIT

compile() {
  build/bin/cachectl compile tests/kernels/cub_reduce.cu --arch sm_90 --no-fallback -o "$scratch/$1" \
    -- -std=c++17 "-I$CUDA_HOME/include" "-I$CUDA_HOME/include/cccl"
}

build/bin/cachectl start >/dev/null
say "A kernel that uses CUB, compiled for the first time"
compile cold.cubin
say "The same kernel, asked for by a new process"
compile warm.cubin
cmp "$scratch/cold.cubin" "$scratch/warm.cubin"

say "Now try one of yours"
printf 'export CUDA_HOME=%q\n%q compile kernel.cu --arch sm_90 -o kernel.cubin\n' "$CUDA_HOME" "$PWD/build/bin/cachectl"
