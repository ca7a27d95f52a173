#!/usr/bin/env bash
# Makes a tarball in dist/ that carries its libraries, and works wherever it is unpacked. It needs a C library
# that is at least as new as this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages "${build_packages[@]}" patchelf
if [[ -f build/CMakeCache.txt ]]; then build; else build -DBUILD_TESTING=OFF; fi
name=kcache-$(project_version)-$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/$name
cmake --install build --prefix "$tree" --strip >/dev/null
# The units name their prefix, and a service needs root anyway.
rm -r "$tree/lib/systemd" "$tree/lib/sysusers.d" "${tree:?}/etc"

programs=("$tree"/bin/* "$tree"/libexec/kcache/* "$(find "$tree" -type f -name 'libkcache.so.*')")
carried=$tree/lib/kcache
mkdir -p "$carried" "$tree/share/doc/kcache/licenses"
ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ {print $3}' | sort -u |
  while read -r library; do
    cp -L "$library" "$carried/"
    package=$(dpkg-query -S "*/$(basename "$(realpath "$library")")" | sed 's/:.*//; q')
    cp -L "/usr/share/doc/$package/copyright" "$tree/share/doc/kcache/licenses/$package"
  done
for file in "${programs[@]}" "$carried"/*; do
  patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$file")" "$carried")" "$file"
done

mkdir -p dist
tar -C "$work" --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
echo "dist/$name.tar.gz"
