#!/usr/bin/env bash
# Builds the wheel, installs it in a virtual environment, and checks it there with mypy and pytest. Run tests/run.sh
# first, because some tests use its build. The arguments are for pytest, as in: tests/python/run.sh -k enable
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

[[ -x build/bin/cachectl ]] || die "there is no build in build/. Run tests/run.sh"
install_packages gdb git mount python3-venv util-linux
built=$(packaging/build-wheel.sh)
provide_conda_packages old-system python=3.9 pip libstdcxx sysroot_linux-"${HOSTTYPE/x86_64/64}"=2.28
provide_wheels mypy mypy==2.4.1
provide_wheels triton-old triton==3.2.0 setuptools
provide_wheels triton-3.6 triton==3.6.0
provide_wheels beside-triton gevent==26.9.0 coverage==7.17.3

environment=$PWD/.cache/python-tests
python3 -m venv "$environment"
install=("$environment/bin/pip" install --quiet --disable-pip-version-check --only-binary :all:)
"${install[@]}" "${toolkit_wheels[@]}" nvidia-nvfatbin==13.0.85 cupy-cuda13x==14.2.0 cuda-bindings==13.5.1 \
  cuda-core==1.3.1 cuda-pathfinder==1.10.2 auditwheel==6.8.2 ipykernel==7.4.0 jupyter-client==8.10.0 pytest==9.2.0
WHEEL=$PWD/$(head -n 1 <<<"$built")
TARBALL=$PWD/$(tail -n 1 <<<"$built")
"${install[@]}" --force-reinstall "$WHEEL"

say "Checking the module's types"
PYTHONPATH=.cache/mypy .cache/mypy/interpreter -m mypy --strict --cache-dir .cache/mypy-cache \
  --python-executable "$environment/bin/python" --package kcache
PYTHONPATH=.cache/mypy .cache/mypy/interpreter -m mypy --strict --cache-dir .cache/mypy-cache \
  --python-executable "$environment/bin/python" packaging/carry_libraries.py client/python/sitecustomize.py docs/examples/own_compiler.py

say "Running pytest"
export WHEEL TARBALL
"$environment/bin/python" -m pytest -p no:cacheprovider -ra tests/python "$@"
