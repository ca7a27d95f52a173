#!/usr/bin/env bash
# Installs, uses, upgrades, removes and purges the packages. run.sh runs this in its container.
set -euo pipefail
cd /check
trap 'echo "failed at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 30 -u kcached' ERR

as_user() {
  setpriv --reuid=4001 --regid=4001 --clear-groups "$@"
}

# expect_served HOW [NVRTC OPTION]...
expect_served() {
  as_user cachectl compile saxpy.cu --arch sm_90 --no-fallback --json -- "${@:2}" | grep "\"served\": *\"$1\""
}

daemon_pid() {
  systemctl show --property=MainPID --value kcached
}

echo "Installing"
dpkg -i ./*.deb
systemctl is-active kcached.service kcached.socket kcached-admin.socket
expect_served compiled
expect_served hit
as_user python3 -c 'import kcache; print(kcache.compile("#include <limits>", arch="sm_90", standard_headers=True).served)' |
  grep -x compiled
[[ $(ps -o user= -p "$(daemon_pid)") == kcache ]]
parent=$(pgrep --oldest --parent "$(daemon_pid)")
grep -cE '^(NoNewPrivs:\s1|Seccomp:\s2|CapBnd:\s0+)$' "/proc/$parent/status" | grep -x 3
cachectl doctor

echo "A user is no administrator"
cachectl export /tmp/bundle
chmod a+r /tmp/bundle
(as_user cachectl import /tmp/bundle 2>&1 || true) | grep administrator

echo "Snapshots, links and added toolkits work under the unit's hardening"
for number in 1 2 3; do
  printf '#include <cuda_fp16.h>\n__global__ void k(__half* x) { *x = %d; }\n' "$number" >half.cu
  as_user cachectl compile half.cu --arch sm_90 --no-fallback -- -I/usr/local/cuda/include
  sleep 2
done
cachectl stats --json | grep '"pch_used": *2'
as_user cachectl link saxpy.cu --arch sm_90 --no-fallback
mkdir own
nvrtc=(/usr/local/cuda/lib*/libnvrtc.so.13)
cp -L "${nvrtc[0]}" "${nvrtc[0]%/*}/libnvrtc-builtins.so.13.0" own/
echo 'adopt = "anyone"' >>/etc/kcache/kcached.toml
echo other >>own/libnvrtc.so.13
systemctl reload kcached
sleep 1
as_user cachectl compile saxpy.cu --arch sm_90 --no-fallback --toolkit own

echo "A bad setting fails the reload, and no more"
cp /etc/kcache/kcached.toml settings
echo 'max_sise = "1G"' >>/etc/kcache/kcached.toml
if systemctl reload kcached; then false; fi
cp settings /etc/kcache/kcached.toml
expect_served hit

echo "The socket's folder outlasts a restart and a crash"
folder=$(stat -c %i /run/kcache)
systemctl restart kcached
expect_served hit
systemctl kill --kill-whom=main --signal=KILL kcached
sleep 2
expect_served hit
[[ $(stat -c %i /run/kcache) == "$folder" ]]

echo "Upgrading"
before=$(daemon_pid)
dpkg -i ./*.deb
[[ $(daemon_pid) != "$before" && $(stat -c %i /run/kcache) == "$folder" ]]
expect_served hit

echo "Removing keeps the store"
dpkg -r python3-kcache kcache libkcache-dev libkcache1
if pgrep kcache; then false; fi
dpkg -i ./*.deb
expect_served hit

echo "Purging does not"
dpkg -P python3-kcache kcache libkcache-dev libkcache1
[[ ! -e /var/cache/kcache && ! -e /etc/kcache ]]
touch passed
