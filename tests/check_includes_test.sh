#!/usr/bin/env bash
# Puts each kind of fault into a copy of the sources, and expects .ci/check_includes.sh to name it.
set -euo pipefail
cd "$(dirname "$0")/.."
check=$PWD/.ci/check_includes.sh
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r common client daemon "$copy"
cd "$copy"
"$check"

expected=()
# add FILE LINE COMPLAINT
add() {
  mkdir -p "$(dirname "$1")"
  echo "$2" >"$1"
  expected+=("$1.*$3")
}
add daemon/store/a.cpp '#include "daemon/cache/lookup.hpp"' 'does not lie above it'
add common/os/a.cpp '#include "client/core/exchange.hpp"' 'does not lie above it'
add daemon/base/a.cpp '#include "client/core/exchange.hpp"' 'another program'
add daemon/worker/a.cpp '#include "daemon/base/settings.hpp"' 'another program'
add daemon/cache/a.cpp '#include "common/tools/nvrtc/nvrtc.hpp"' 'only through the class Tool'
add client/preload/a.c '#include "common/base/text.hpp"' 'only the C library'
add daemon/new/a.cpp '' 'no add_folder'
add daemon/pool/a.cpp 'std::mutex mutex;' 'Clang cannot check'

if complaints=$("$check" 2>&1); then
  echo "the check has passed a tree with faults" >&2
  exit 1
fi
for complaint in "${expected[@]}"; do
  grep -q "$complaint" <<<"$complaints" || { echo "not reported: $complaint" >&2 && exit 1; }
done
