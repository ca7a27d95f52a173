#!/usr/bin/env bash
# Installs the last commit with pip, from source and with the distribution's libraries, and compiles a kernel twice.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages "${build_packages[@]}" git python3-venv
work=$(mktemp -d)
export XDG_CACHE_HOME=$work KCACHE_SOCKET=$work/socket
trap '"$work/bin/cachectl" stop; rm -rf "$work"' EXIT
python3 -m venv "$work"
"$work/bin/pip" install --quiet "${toolkit_wheels[0]}" "git+file://$PWD#subdirectory=packaging/python"
"$work/bin/cachectl" start
served=$("$work/bin/python" -c 'import kcache; print(*(kcache.compile("", arch="sm_90").served for _ in range(2)))')
[[ $served == "compiled hit" ]] || die "the two compiles were served as: $served"
say "The installation from source works"
