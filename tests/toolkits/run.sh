#!/usr/bin/env bash
# tests/toolkits/run.sh [RELEASE]...: checks "cachectl run" with those releases of CUDA, such as 12.4, or with all.
# It fetches them from NVIDIA's wheels, and prints a row of a table for each. Run tests/run.sh first, for the build.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh
# shellcheck source=tests/toolkits/wheels.sh
source tests/toolkits/wheels.sh

build_folder=${KCACHE_BUILD:-$PWD/build}
[[ -f $build_folder/tests/libgetenv_spy.so ]] || die "the tests are not built. Run tests/run.sh first"
releases=("$@")
((${#releases[@]} > 0)) || mapfile -t releases < <(all_releases)
provide_release 13.5
folders=()
for release in "${releases[@]}"; do
  provide_release "$release"
  folders+=("$PWD/.cache/cuda-$release")
done
exec python3 tests/toolkits/matrix.py "$build_folder" "${folders[@]}"
