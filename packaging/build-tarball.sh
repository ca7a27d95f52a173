#!/usr/bin/env bash
# Makes a tarball in dist/ that carries its libraries, and works wherever it is unpacked. It needs a C library
# that is at least as new as this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh
# shellcheck source=packaging/relocatable.sh
source packaging/relocatable.sh

install_packages "${build_packages[@]}" patchelf
if [[ -f build/CMakeCache.txt ]]; then build; else build -DBUILD_TESTING=OFF; fi
name=kcache-$(project_version)-$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install_tree "$work/$name"
carry_libraries "$work/$name"

mkdir -p dist
tar -C "$work" --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
echo "dist/$name.tar.gz"
