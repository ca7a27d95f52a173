#!/usr/bin/env bash
# Builds the wheel, installs it in a virtual environment, and checks it there with mypy and pytest. Run tests/run.sh
# first, because some tests use its build. The arguments are for pytest, as in: tests/python/run.sh -k enable
# With --prepare, it stops before pytest. With --prepared, it runs only pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

mkdir -p .cache
# An environment cannot be moved, and several checkouts may link to one .cache.
environment=$(realpath .cache)/python-tests
name=$PWD/dist/kcache-$(project_version)
export WHEEL=$name-py3-none-manylinux_2_28_$HOSTTYPE.whl TARBALL=$name-$HOSTTYPE.tar.gz

provide_packages() {
  install_packages gdb git mount python3-venv util-linux
  provide_conda_packages old-system python=3.9 pip libstdcxx sysroot_linux-"${HOSTTYPE/x86_64/64}"=2.28
  provide_wheels mypy mypy==2.4.1
  provide_wheels triton-old triton==3.2.0 setuptools
  provide_wheels triton-3.6 triton==3.6.0
  provide_wheels torch torch==2.16.0 numpy
  provide_conda_packages python-3.13 python=3.13 pip
  PATH=$PWD/.cache/python-3.13/bin:$PATH provide_wheels jax jax==0.12.2 flax==0.12.12
  provide_wheels warp warp-lang==1.20.1
  provide_wheels beside-triton gevent==26.9.0 coverage==7.17.3
}

install_wheel() {
  python3 -m venv "$environment"
  local install=("$environment/bin/pip" install --quiet --disable-pip-version-check --only-binary :all:)
  "${install[@]}" "${toolkit_wheels[@]}" nvidia-nvfatbin==13.0.85 cupy-cuda13x==14.2.0 cuda-bindings==13.5.1 \
    cuda-core==1.3.1 cuda-pathfinder==1.10.2 auditwheel==6.8.2 ipykernel==7.4.0 jupyter-client==8.10.0 pytest==9.2.0 \
    pytest-xdist==3.8.0
  "${install[@]}" --force-reinstall "$WHEEL"
}

check_types() {
  say "Checking the module's types"
  local mypy=(env PYTHONPATH=.cache/mypy .cache/mypy/interpreter -m mypy --strict --cache-dir .cache/mypy-cache
    --python-executable "$environment/bin/python")
  "${mypy[@]}" --package kcache
  "${mypy[@]}" packaging/carry_libraries.py client/python/sitecustomize.py docs/examples/own_compiler.py
}

if [[ ${1:-} == --prepared ]]; then
  shift
else
  provide_packages
  packaging/build-wheel.sh >/dev/null
  install_wheel
  check_types
  [[ ${1:-} != --prepare ]] || exit 0
fi

[[ -x build/bin/cachectl ]] || die "there is no build in build/. Run tests/run.sh"
say "Running pytest"
# Each process has a daemon of its own. A file's tests stay together, as they may share a costly fixture.
"$environment/bin/python" -m pytest -p no:cacheprovider -ra --numprocesses $(($(nproc) + 1)) --dist loadfile \
  --durations 10 tests/python "$@"
