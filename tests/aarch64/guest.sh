#!/bin/bash
# guest.sh CHECKOUT PAGE_KIB [TEST]...: is the first process of the emulated machine. Its own disk is at /mnt.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

check() {
  mount -t proc proc /proc && mount -t sysfs sysfs /sys &&
    ln -s /proc/self/fd /dev/fd && mkdir -p "$1" && mount --bind /mnt "$1" && cd "$1" &&
    mount /dev/nvme0n2 .cache || return
  # The packages' own scripts would have done this.
  echo 'root:x:0:0::/root:/bin/bash' >/etc/passwd && ln -s gcc /usr/bin/cc && ldconfig || return
  # kcache would read a file each time whose times are whole seconds, as they are in a new image.
  find .cache/nvcc/ /usr/lib/gcc /usr/lib/aarch64-linux-gnu /usr/bin -type f -size +1M -exec chmod u+r {} + || return
  uname -srm
  KCACHE_BUILD=$PWD/build-aarch64 PAGE_KIB=$2 python3 tests/aarch64/check.py "${@:3}"
}

check "$@"
echo "The checks have ended with status $?."
# This is LINUX_REBOOT_CMD_POWER_OFF.
python3 -c 'import ctypes; ctypes.CDLL(None).reboot(0x4321FEDC)'
