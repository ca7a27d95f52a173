#!/usr/bin/env bash
# Checks the packages that packaging/build-debs.sh has left in dist/: with lintian, and then through their whole
# life on a new Debian system that is booted in a container. It needs root.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

((EUID == 0)) || die "this needs root"
compgen -G 'dist/*.deb' >/dev/null || die "there are no packages in dist/. Run packaging/build-debs.sh"
install_packages debootstrap lintian systemd-container
provide_toolkit
lintian --allow-root --fail-on error dist/*.deb

root=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
say "Making a new system"
# shellcheck disable=SC1091 # It is the machine's.
debootstrap --variant=minbase --include=systemd "$(source /etc/os-release && echo "$VERSION_CODENAME")" "$root" >/dev/null
mkdir "$root/check"
cp dist/*.deb tests/packaging/life_cycle.sh tests/kernels/saxpy.cu "$root/check"
# The container has no network, so what the packages depend on is installed first.
cp /etc/hosts "$root/etc/"
chroot "$root" sh -c 'apt-get update && dpkg-deb -f /check/kcache_*.deb Depends | sed "s/libkcache1 ([^)]*),//" |
  xargs -d "\n" apt-get satisfy -y --no-install-recommends libnghttp2-14 python3' &>"$root/apt.log" || die "$(tail "$root/apt.log")"
cat >"$root/etc/systemd/system/check.service" <<'UNIT'
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=exit
FailureAction=exit

[Service]
Type=oneshot
ExecStart=/check/life_cycle.sh
StandardOutput=file:/check/log
UNIT

say "Booting it"
status=0
systemd-nspawn --quiet --directory="$root" --machine=kcache-check --register=no --keep-unit --private-network \
  --console=passive --bind-ro="$(realpath "$CUDA_HOME"):/usr/local/cuda" \
  --system-call-filter='landlock_create_ruleset landlock_add_rule landlock_restrict_self' \
  --boot systemd.unit=check.service systemd.show_status=false || status=$?
cat "$root/check/log"
if ((status != 0)) || [[ ! -e $root/check/passed ]]; then die "the packages have failed"; fi
say "The packages have passed"
