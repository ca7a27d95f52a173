#!/usr/bin/env bash
# Checks the dashboard and the alert rules with a real Prometheus that scrapes real daemons. Run tests/run.sh first,
# for the build.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

# Debian's package is only unpacked, because installing it would start a service. The release of Debian fixes its version.
provide_prometheus() {
  local folder=.cache/prometheus packages=(prometheus)
  [[ ! -f $folder/complete ]] || return 0
  say "Fetching Prometheus"
  rm -rf "$folder"
  mkdir -p "$folder"
  # Later releases have promtool in a package of its own.
  [[ -z $(apt-cache show promtool 2>/dev/null) ]] || packages+=(promtool)
  (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}")
  local package
  for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm "$folder"/*.deb
  touch "$folder/complete"
}

build_folder=$(realpath "${KCACHE_BUILD:-build}")
[[ -x $build_folder/bin/kcached ]] || die "kcache is not built. Run tests/run.sh first"
install_packages python3 redis-server redis-tools
provide_toolkit
provide_wheels yaml pyyaml==6.0.2
if ! apt-cache show prometheus &>/dev/null; then
  ((EUID == 0)) || die "apt does not know the package prometheus. As root, run: apt-get update"
  apt-get update -qq
fi
provide_prometheus
export PATH=$PWD/.cache/prometheus/usr/bin:$PATH

promtool check rules packaging/monitoring/alerts.yml
promtool test rules tests/monitoring/alerts_test.yml
PYTHONPATH=.cache/yaml exec .cache/yaml/interpreter tests/monitoring/check.py "$build_folder"
