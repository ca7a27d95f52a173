#!/usr/bin/env bash
# Makes a wheel and a tarball in dist/, which carry their libraries and work with glibc 2.28 or newer.
# It fetches compilers and libraries from conda-forge, with micromamba, mamba or conda.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

cpu=$(uname -m)
conda_platform=linux-${cpu/x86_64/64}
# This release of RocksDB is near to Debian's, so that each can open the other's store.
rocksdb=8.5
# conda-forge has it for AArch64 only from this release on. The other variant has jemalloc, which serves one size of page.
[[ $cpu != aarch64 ]] || rocksdb='9.11=*_default'
# Later releases of libcurl would bring ICU into the wheel.
conda_packages=(
  "gxx_$conda_platform=13" "sysroot_$conda_platform=2.28" cmake ninja patchelf pkg-config
  cli11=2.3 libcurl=8.20 libgrpc=1.83 libhiredis libnghttp2-static libseccomp libsystemd0 nettle nlohmann_json
  openssl=3 prometheus-cpp "rocksdb=$rocksdb" spdlog tomlplusplus zlib
)
# conda-forge lacks these headers and .proto files, and nanopb. Its protobuf would have cachectl load 50 libraries, which
# takes 3 ms, so cachectl has Debian's static one. None of them depends on the release of glibc.
install_packages grpc-proto libnanopb-dev libprotobuf-dev libprotozero-dev libsystemd-dev libutfcpp-dev nanopb \
  protobuf-compiler python3
provide_conda_packages wheel-toolchain "${conda_packages[@]}"
provide_wheels wheel-tools auditwheel==6.8.2 scikit-build-core==1.1.2 wheel==0.45.1

toolchain=$(realpath .cache/wheel-toolchain)
# CMake would remember the libraries of an earlier toolchain.
[[ build-wheel/CMakeCache.txt -nt $toolchain/wanted ]] || rm -rf build-wheel
tools=(env "PYTHONPATH=$PWD/.cache/wheel-tools" "$PWD/.cache/wheel-tools/interpreter")
# The compiler must not see the rest of /usr/include, so the few headers from there get a folder of their own.
borrowed=$toolchain/borrowed
mkdir -p "$borrowed/lite"
cp -Rp /usr/include/{pb.h,protozero,systemd,utf8cpp} "$borrowed"
cp -Rp /usr/include/google "$borrowed/lite"
protobuf_lite=$(find /usr/lib* -name libprotobuf-lite.a -print -quit)
nanopb_plugin=$(command -v protoc-gen-nanopb)

export PATH=$toolchain/bin:$PATH PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig PKG_CONFIG_PATH=
export CC=$cpu-conda-linux-gnu-gcc CXX=$cpu-conda-linux-gnu-g++
export CFLAGS=-fstack-protector-strong CXXFLAGS=-fstack-protector-strong
# The libraries need the environment's libstdc++, which is newer than the one that comes with the compiler.
export LDFLAGS="-Wl,-z,relro -L$toolchain/lib -Wl,-rpath-link,$toolchain/lib"
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL
definitions=(
  "CMAKE_PREFIX_PATH=$toolchain" "CMAKE_INCLUDE_PATH=$borrowed" "NANOPB_PLUGIN=$nanopb_plugin"
  CLIENT_PROTOC=/usr/bin/protoc "PROTOBUF_LITE_INCLUDE_DIR=$borrowed/lite" "PROTOBUF_LITE_LIBRARY=$protobuf_lite"
  "SYSTEMD_LIBRARY=$toolchain/lib/libsystemd.so.0"
  # libkcache.so runs in users' processes, which may have an nghttp2 of their own.
  "NGHTTP2_LIBRARY=$toolchain/lib/libnghttp2.a"
)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=kcache-$(project_version)
# carry FOLDER LICENCES FILE...
carry() {
  "${tools[@]}" packaging/carry_libraries.py "$toolchain" "$@"
  local package
  for package in grpc-proto libnanopb-dev libprotobuf-dev libprotozero-dev libutfcpp-dev; do
    cp "/usr/share/doc/$package/copyright" "$2/$package"
  done
}

say "Building the wheel"
"${tools[@]}" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$work" ./packaging/python \
  "--config-settings=build-dir=$PWD/build-wheel" "${definitions[@]/#/--config-settings=cmake.define.}" >&2
"${tools[@]}" -m wheel unpack --dest "$work/wheel" "$work"/*.whl >/dev/null
unpacked=$work/wheel/$name
prefix=$unpacked/$name.data/data
carry "$prefix/libexec/kcache" "$unpacked/$name.dist-info/licenses" "$prefix"/bin/* \
  "$prefix"/libexec/kcache/{kcache-worker,libkcache*}
platform=manylinux_2_28_$cpu
sed -i "s/^Tag: .*/Tag: py3-none-$platform/" "$unpacked/$name.dist-info/WHEEL"
mkdir -p dist
"${tools[@]}" -m wheel pack --dest-dir dist "$unpacked" >/dev/null
wheel=dist/$name-py3-none-$platform.whl

# The tarball has its libraries in lib/, where linkers look for them. That takes only a new link of the programs.
say "Making the tarball"
tree=$work/$name-$cpu
cmake -S . -B build-wheel --log-level=WARNING -DCMAKE_INSTALL_LIBDIR=lib >/dev/null
cmake --build build-wheel >/dev/null
cmake --install build-wheel --prefix "$tree" --strip >/dev/null
# The units name their prefix, and a service needs root anyway.
rm -r "$tree/lib/systemd" "$tree/lib/sysusers.d" "${tree:?}/etc"
carry "$tree/lib/kcache" "$tree/share/doc/kcache/licenses" "$tree"/bin/* "$tree"/libexec/kcache/* \
  "$tree"/lib/libkcache.so.1.*
tar -C "$work" --owner=0 --group=0 -czf "dist/$name-$cpu.tar.gz" "$name-$cpu"

printf '%s\n' "$wheel" "dist/$name-$cpu.tar.gz"
