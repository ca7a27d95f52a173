#!/usr/bin/env bash
# Checks "cachectl run" with the clients that are too large for tests/run.sh, as far as they go without a GPU.
# They take 7 GB in .cache. It needs micromamba, mamba or conda. Run tests/run.sh first, for the build.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

[[ -x build/bin/cachectl && -d .cache/python ]] || die "run tests/run.sh first"
conda=$(command -v micromamba || command -v mamba || command -v conda) || die "this needs micromamba, mamba or conda"
provide_toolkit
provide_wheels torch torch==2.16.0 numpy
provide_wheels numba "numba-cuda[cu13]==0.30.4"
environment=$PWD/.cache/conda-clients
[[ -x $environment/bin/python ]] ||
  "$conda" create --quiet --yes --prefix "$environment" --override-channels --channel conda-forge \
    python=3.11 cupy-core=14.0.1 cuda-core=0.6.0 cuda-version=13.2 cuda-nvrtc libnvjitlink cuda-cudart-dev cuda-compat

# check_wheels FOLDER CLIENT [COMPILER]
check_wheels() {
  PYTHONPATH=$PWD/.cache/$1 python3 tests/frameworks/check.py build ".cache/$1/interpreter" "${@:2}"
}

say "From conda-forge"
# This release of cuda.core asks the driver for its version. cuda-compat is a real driver library that needs no GPU.
for client in cupy core; do
  env -u CUDA_HOME -u CUDA_PATH LD_LIBRARY_PATH="$environment/cuda-compat" CONDA_PREFIX="$environment" \
    python3 tests/frameworks/check.py build "$environment/bin/python" "$client"
done
say "From PyPI"
check_wheels torch torch
check_wheels python jitify
check_wheels torch inductor
check_wheels numba numba libNVVM
