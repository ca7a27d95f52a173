#!/usr/bin/env bash
# Builds the GPU check, and runs it in a root file system that has only glibc, a shell, coreutils, and CUDA with what
# it needs. There is no network and no driver, so the check must pass all that it can, say that there is no GPU, and fail.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages mount util-linux
provide_toolkit
folder=$(packaging/build-gpu-check.sh | tail -n 1)
root=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$root"' EXIT

mapfile -t programs < <(type -P cat cksum date dirname env head mkdir mktemp nproc realpath rm sort tail tee timeout uname)
programs+=(/bin/sh)
c_library=$(ldd /bin/sh | awk '$1 == "libc.so.6" {print $3}')
{
  printf '%s\n' "${programs[@]}" "${c_library%/*}"/lib{m.so.6,dl.so.2,rt.so.1,pthread.so.0,resolv.so.2}
  ldd "${programs[@]}" "$CUDA_HOME"/lib*/libnvrtc-builtins.so.13.* | grep -o '/\S* (' | cut -d ' ' -f 1
} | sort -u | xargs cp --dereference --parents --target-directory "$root"
mkdir -p "$root"/{dev,proc,usr/local/cuda,var}
mkdir -m 1777 "$root"/{tmp,var/tmp}
cp -a "$folder" "$root/check"

# The mounts exist only for the check's own processes. Without root, a user namespace gives the right to make them.
namespaces=(--mount --net)
((EUID == 0)) || namespaces+=(--map-root-user)
status=0
# shellcheck disable=SC2016 # The inner shell expands these.
unshare "${namespaces[@]}" sh -ec '
  mount --rbind /dev "$0/dev"
  mount --rbind /proc "$0/proc"
  mount --rbind -o ro "$1" "$0/usr/local/cuda"
  exec env -i PATH=/usr/sbin:/usr/bin:/bin chroot "$0" /check/run /report' "$root" "$CUDA_HOME" || status=$?

if ((status != 2)) || (($(grep -c '^passed ' "$root/report") != 3)) || ! grep -q '^There is no GPU' "$root/report"; then
  cat "$root/report" >&2
  die "in a bare root, the GPU check must pass three steps and end with status 2. It ended with $status"
fi
say "The GPU check does what it can in a bare root"
