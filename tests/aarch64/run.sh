#!/usr/bin/env bash
# tests/aarch64/run.sh [PAGE_KIB [TEST]...]: cross-builds kcache for AArch64, and checks it on an emulated machine without a
# network. It does so with pages of 64 KiB and of 4 KiB, or with the one size. A TEST is a method of OnAArch64 in check.py.
# It needs Debian 12 on x86-64, and the build of tests/run.sh.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh
# shellcheck source=tests/aarch64/root.sh
source tests/aarch64/root.sh

page_sizes=(64 4)
(($# == 0)) || page_sizes=("$1")
[[ ${page_sizes[0]} == @(4|64) ]] || die "the size of a page is 4 or 64, not $1"
tests=("${@:2}")
tests=("${tests[@]/#/OnAArch64.}")
[[ -f build/tests/libgetenv_spy.so ]] || die "the tests are not built. Run tests/run.sh first"

fetch() {
  install_packages e2fsprogs g++-aarch64-linux-gnu qemu-system-arm
  local package libraries=()
  for package in "${build_packages[@]}"; do [[ $package != *-dev ]] || libraries+=("$package"); done
  provide_arm_root "${libraries[@]}" libbenchmark-dev libgmock-dev libgtest-dev \
    base-files bash coreutils dash findutils g++ grep libc-bin linux-image-cloud-arm64 mount musl-tools \
    libpython3-dev python3 sed util-linux
  provide_arm_wheels nvcc "${toolkit_wheels[@]}" nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88
  # The only older wheel for AArch64 is that of 12.3, which no program can load with pages of 64 KiB.
  provide_arm_wheels cuda-12.4 nvidia-cuda-nvrtc-cu12==12.4.127
  provide_arm_wheels cuda-12.8 nvidia-cuda-nvrtc-cu12==12.8.93
  provide_arm_wheels cuda-13.5 nvidia-cuda-nvrtc==13.5.79
  provide_arm_wheels triton triton==3.9.0
  provide_arm_wheels python cuda-bindings==13.5.1 cuda-pathfinder==1.10.2
  ln -sfn nvcc "$arm_cache/wheels/cuda-13.0"
}

cross_build() {
  say "Building for AArch64"
  CUDA_HOME=$arm_cache/wheels/nvcc/nvidia/cu13 cmake -S . -B build-aarch64 -G Ninja --log-level=WARNING \
    --toolchain tests/aarch64/toolchain.cmake -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-fstack-protector-strong -DKCACHE_WERROR=ON
  cmake --build build-aarch64 --parallel "$(nproc)" --target cachectl getenv_spy kcache-preload kcached plugin prying_nvrtc
}

# make_disk FOLDER FILE
make_disk() {
  rm -f "$2"
  PATH=$PATH:/usr/sbin mke2fs -q -t ext4 -b 4096 -O ^has_journal -d "$1" "$2.new" 8G >/dev/null
  mv "$2.new" "$2"
}

# The guest has its copy of the checkout at the same path, with the store that this machine has filled.
make_disks() {
  local name
  for name in root wheels; do
    [[ -f $arm_cache/$name.disk && -z $(find "$arm_cache/$name" -maxdepth 2 -name wanted -newer "$arm_cache/$name.disk") ]] ||
      make_disk "$arm_cache/$name" "$arm_cache/$name.disk"
  done
  say "Filling a store on this machine"
  rm -rf build-aarch64/shared
  mkdir -m 700 build-aarch64/shared
  KCACHE_BUILD=$PWD/build python3 tests/aarch64/check.py FillingTheStore
  mkdir -p "$work/checkout/.cache"
  cp -a --parents tests/{aarch64,frameworks,kernels,toolkits} build-aarch64/{bin,lib,libexec,shared,tests/*.so} "$work/checkout"
  make_disk "$work/checkout" "$work/checkout.disk"
}

# boot KERNEL PAGE_KIB
boot() {
  say "Checking with pages of $2 KiB"
  local disk number=0 disks=()
  # The root comes last, so the others are there when the kernel has waited for it.
  for disk in "$work/checkout" "$arm_cache/wheels" "$arm_cache/root"; do
    disks+=(-drive "file=$disk.disk,format=raw,if=none,snapshot=on,id=disk$((++number))" -device "nvme-ns,drive=disk$number")
  done
  local start="/bin/mkdir /mnt && /bin/mount /dev/nvme0n1 /mnt && exec /mnt/tests/aarch64/guest.sh $PWD $2 ${tests[*]:-OnAArch64}"
  # Like Grace, the processor has SVE of 128 bits. Its clock counts instructions, so a busy host causes no timeout.
  qemu-system-aarch64 -machine virt -cpu max,sve128=on,sme=off,pauth-impdef=on -icount 0 -rtc clock=vm -m 4G \
    -nic none -display none -serial stdio -no-reboot -device nvme,serial=disks "${disks[@]}" -kernel "$1" \
    -append "quiet panic=-1 devtmpfs.mount=1 root=/dev/nvme0n3 rootwait rw init=/bin/sh -- -c \"$start\"" </dev/null |
    tee "$work/console"
  grep -q '^The checks have ended with status 0\.' "$work/console" || die "the checks have failed with pages of $2 KiB"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fetch
cross_build
make_disks
for size in "${page_sizes[@]}"; do
  if ((size == 64)); then
    provide_large_page_kernel
    boot "$arm_cache/large-pages/Image" 64
  else
    boot "$arm_root"/boot/vmlinuz-* 4
  fi
done
say "All checks have passed on AArch64"
