#!/usr/bin/env bash
# in_old_root.sh WHEEL TARBALL TOOLKIT runs old_root_user.py, without root and without a network, in a root file system
# that has only glibc 2.28, GCC's run-time libraries and Python 3.9. tests/python/run.sh fetches those from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/../.."

old=$(realpath .cache/old-system)
root=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
mkdir -p "$root"/{cuda,dev,given,lib64,proc,python}
mkdir -m 1777 "$root"/{home,tmp}
cp -a "$old"/*-conda-linux-gnu/sysroot/lib64/*.so* "$root/lib64"
# NVRTC's builtins need libstdc++.
cp -L "$old"/lib/{libgcc_s.so.1,libstdc++.so.6} "$root/lib64"
cp "$1" "$2" tests/python/old_root_user.py "$root/given"
chmod -R a+rX "$root"

# The mounts exist only for the test's own processes, and all of those end with the first one.
namespaces=(--mount --net --pid --fork --kill-child)
if ((EUID == 0)); then
  enter=(chroot --userspec=4242:4242 "$root")
else
  namespaces+=(--map-root-user)
  enter=(unshare --map-user=4242 --map-group=4242 "--root=$root")
fi
# shellcheck disable=SC2016 # The inner shell expands these.
unshare "${namespaces[@]}" sh -ec '
  mount --rbind /dev "$0/dev"
  mount -t proc proc "$0/proc"
  mount --bind -o ro "$1" "$0/python"
  mount --bind -o ro "$2" "$0/cuda"
  shift 2
  exec env -i PATH=/usr/sbin:/usr/bin:/bin HOME=/home "$@" /python/bin/python /given/old_root_user.py' \
  "$root" "$old" "$3" "${enter[@]}"
