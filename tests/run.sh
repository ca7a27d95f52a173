#!/usr/bin/env bash
# Installs what is missing, builds kcache, and runs every test. It needs no GPU.
# The arguments are for ctest, as in: tests/run.sh -R Headers
# With --prepare, it stops before the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh
# shellcheck source=tests/toolkits/wheels.sh
source tests/toolkits/wheels.sh

cross_compiler=g++-aarch64-linux-gnu
[[ $HOSTTYPE != aarch64 ]] || cross_compiler=g++-x86-64-linux-gnu
install_packages "${build_packages[@]}" $cross_compiler libbenchmark-dev libgmock-dev libgtest-dev \
  binutils ca-certificates ccache clang curl locales make mount musl-tools openssl patchelf python3 redis-server redis-tools runsc \
  squashfs-tools systemd valgrind
provide_toolkit
provide_wheels occupancy --no-deps nvidia-cuda-runtime==13.5.76
# The build does not need these, so they are fetched meanwhile.
{
  provide_wheels cuda-12 nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-nvjitlink-cu12==12.9.86
  provide_wheels cuda-11 nvidia-cuda-nvrtc-cu11==11.8.89
  provide_wheels cuda-fatbin "${toolkit_wheels[0]}" nvidia-nvfatbin==13.0.85
  provide_wheels nvcc nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 "${toolkit_wheels[@]:1:3}"
  provide_wheels nvcc-13.5 --no-deps nvidia-cuda-nvcc==13.5.79
  provide_wheels cutlass --no-deps nvidia-cutlass==4.2.0.0
  for release in 12.0 13.0 13.5; do provide_release "$release"; done
  provide_wheels python cupy-cuda13x==14.2.0 cuda-bindings==13.5.1 cuda-core==1.3.1 cuda-pathfinder==1.10.2
  provide_conda_packages seaweedfs seaweedfs=4.18
  provide_wheels triton triton==3.9.0
} &
fetching=$!
status=0
build -DBUILD_TESTING=ON "-DKCACHE_WERROR=${KCACHE_WERROR:-OFF}" || status=$?
wait $fetching
[[ $status == 0 && ${1:-} != --prepare ]] || exit $status
ctest --test-dir build --parallel "$tests_at_once" --output-on-failure --no-tests=error "$@"
