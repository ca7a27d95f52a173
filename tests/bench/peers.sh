#!/usr/bin/env bash
# Fetches what the benchmarks of nvcc and libNVVM need beyond the tests: ccache, sccache, DeepGEMM and numba-cuda.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

provide_conda_packages peers ccache=4.14 sccache=0.11
provide_wheels deep-gemm --no-deps sgl-deep-gemm==0.2.5
provide_wheels numba "numba-cuda[cu13]==0.30.4"
