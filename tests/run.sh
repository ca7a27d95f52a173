#!/usr/bin/env bash
# Installs what is missing, builds kcache, and runs every test. It needs no GPU.
# The arguments are for ctest, as in: tests/run.sh -R Headers
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages "${build_packages[@]}" libbenchmark-dev libgmock-dev libgtest-dev librapidcheck-dev
provide_toolkit
build -DBUILD_TESTING=ON "-DKCACHE_WERROR=${KCACHE_WERROR:-OFF}"
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
