#!/usr/bin/env bash
# packaging/install.sh PREFIX: installs what is missing, builds kcache, and installs it there.
prefix=$(realpath -m "${1:?give the prefix, such as ~/.local}")
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages "${build_packages[@]}"
build -DBUILD_TESTING=OFF
cmake --install build --prefix "$prefix" >/dev/null
say "Installed. The command is $prefix/bin/cachectl"
