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
provide_wheels flashinfer --no-deps flashinfer-python==0.7.8 apache-tvm-ffi click einops nvidia-ml-py packaging portalocker \
  tabulate tqdm requests certifi charset-normalizer idna urllib3
environment=$PWD/.cache/conda-clients
[[ -x $environment/bin/python ]] ||
  "$conda" create --quiet --yes --prefix "$environment" --override-channels --channel conda-forge \
    python=3.11 cupy-core=14.0.1 cuda-core=0.6.0 cuda-version=13.2 cuda-nvrtc libnvjitlink cuda-cudart-dev cuda-compat

# check_wheels FOLDER CLIENT
check_wheels() {
  PYTHONPATH=$PWD/.cache/$1 python3 tests/frameworks/check.py build ".cache/$1/interpreter" "$2"
}

# run_pytest ARGUMENT...: runs tests of the hooks with the wheel that tests/python/run.sh has installed.
run_pytest() {
  [[ -x .cache/python-tests/bin/cachectl ]] || die "run tests/python/run.sh first"
  PYTHONPATH=tests/python .cache/python-tests/bin/python -m pytest -p no:cacheprovider -ra "$@"
}

say "The oldest JAX"
provide_wheels jax-old jax==0.4.38
JAX_RELEASE=jax-old run_pytest tests/python/test_jax.py
say "The kernel languages, at the newest release and at the one that vLLM pins or that is a year old"
provide_wheels warp-old warp-lang==1.11.0
WARP_RELEASE=warp-old run_pytest tests/python/test_warp.py
provide_wheels cute nvidia-cutlass-dsl==4.9.1
provide_wheels cute-old "nvidia-cutlass-dsl[cu13]==4.8.0"
provide_wheels flash-attention --no-deps flash-attn-4==4.0.0b43 quack-kernels==0.6.5 einops apache-tvm-ffi==0.1.16 \
  torch-c-dlpack-ext
install_packages clang
for release in cute cute-old; do CUTE_RELEASE=$release run_pytest -p conftest tests/frameworks/test_cute.py; done
provide_wheels cutile "cuda-tile[tileiras]==1.9.0" numpy
provide_wheels cutile-old --no-deps cuda-tile==1.0.1
run_pytest -p conftest tests/frameworks/test_cutile.py
provide_wheels tilelang --no-deps tilelang==0.1.16 apache-tvm-ffi==0.1.12 torch-c-dlpack-ext cloudpickle ml-dtypes psutil tqdm \
  z3-solver==4.15.4.0
provide_wheels tilelang-old --no-deps tilelang==0.1.12 apache-tvm-ffi==0.1.11
for release in tilelang tilelang-old; do TILELANG_RELEASE=$release run_pytest -p conftest tests/frameworks/test_tilelang.py; done
# tests/bench/whole_jobs.py takes cuBLASDx from this.
provide_wheels nvmath --no-deps nvmath-python==1.0.0 nvidia-libmathdx-cu13==0.3.1.9
say "torch.compile"
# tests/bench/whole_jobs.py takes its models from this.
provide_wheels transformers transformers==5.27.1
run_pytest tests/python/inductor_checks.py
# This release runs with the newest one's other packages, which saves fetching NVIDIA's libraries again.
provide_wheels torch-2.11 --no-deps torch==2.11.0 triton==3.6.0
ln -sfn ../torch/nvidia .cache/torch-2.11/nvidia
TORCH_RELEASE="torch-2.11 torch" run_pytest tests/python/{test_inductor,inductor_checks}.py
provide_conda_packages torch-2.8 python=3.11 'pytorch=2.8.0=cpu_generic*' numpy
ln -sfn bin/python .cache/torch-2.8/interpreter
# This build has no CUDA, and its own probes of the processor fail outside an activated environment.
TORCH_RELEASE=torch-2.8 run_pytest tests/python/{test_inductor,inductor_checks}.py -k "not for_a_gpu and not probes"
say "The functions that cuDNN, cuBLASLt, cuFFT, cuSPARSE, PyTorch and XLA mention"
provide_wheels xla --no-deps jax-cuda13-pjrt==0.11.2
python3 tests/toolkits/calls.py build --mentions .cache/torch/{nvidia,torch/lib} .cache/xla .cache/nvcc/nvidia/cu13/include \
  .cache/cuda-13.5/nvidia/cu13/include .cache/cuda-12/nvidia/cuda_nvrtc/include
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
check_wheels numba numba
say "What numba-cuda's own cache hides from a recording"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# record_numba COUNT. A request that finds no daemon is recorded too.
record_numba() {
  PYTHONPATH=$PWD/.cache/numba KCACHE_SOCKET=$scratch/no-daemon build/bin/cachectl run --record "$scratch/job.toml" -- \
    .cache/numba/interpreter tests/frameworks/own_caches.py numba "$scratch/cache" "$1" 2>&1
}
said=$(record_numba 1)
[[ $said != *"the recording lacks"* ]] || die "an empty cache has caused a warning: $said"
said=$(record_numba 2)
[[ $said == *"lacks 1 kernel that numba-cuda took"* ]] || die "the warning is missing or wrong: $said"
say "Libraries that run nvcc"
# They link to libraries by names that only a full toolkit has.
export CUDA_HOME=$PWD/.cache/nvcc/nvidia/cu13 LIBRARY_PATH=$PWD/.cache/link-names:$PWD/build/tests/gpu_driver
export LD_LIBRARY_PATH=$PWD/build/tests/gpu_driver
# PyTorch would put ccache before nvcc, where that is installed.
export TORCH_NO_COMPILER_WRAPPER=1
mkdir -p .cache/link-names
ln -sf "$CUDA_HOME/lib/libcudart.so.13" .cache/link-names/libcudart.so
CUTLASS_INCLUDE=$PWD/.cache/cutlass/cutlass_library/source/include check_wheels torch extension
PYTHONPATH=$PWD/.cache/flashinfer:$PWD/.cache/torch python3 tests/frameworks/check.py build .cache/torch/interpreter flashinfer
check_wheels torch inline_extension
say "Libraries that generate sources for nvcc"
provide_wheels deep-gemm --no-deps sgl-deep-gemm==0.2.5
provide_wheels tinygrad --no-deps tinygrad==0.14.0
export DEEP_GEMM_INCLUDE=$PWD/.cache/deep-gemm/deep_gemm/include
# Triton has the disassembler.
for pair in deep-gemm:deep_gemm tilelang:tilelang_nvcc tinygrad:tinygrad python:cupy_nvcc; do
  PYTHONPATH=$PWD/.cache/${pair%:*}:$PWD/.cache/torch:$PWD/.cache/triton \
    python3 tests/frameworks/check.py build .cache/torch/interpreter "${pair#*:}"
done
