#!/usr/bin/env bash
# .ci/tidy.sh FILE: runs clang-tidy on one source, unless it has passed before with the same text,
# headers, flags, checks and clang-tidy. Run it from the top of the checkout, after a build.
set -euo pipefail

file=$1
root=$(pwd -P)
passed=${XDG_CACHE_HOME:-$HOME/.cache}/kcache-tidy
entry=$(jq --arg file "/$file" 'first(.[] | select(.file | endswith($file)))' build/compile_commands.json)
if [[ -z $entry ]]; then
  echo "$file is not part of the build" >&2
  exit 1
fi
command=$(jq -r .command <<<"$entry")

# The checkout's own path is left out, so that a new clone starts warm.
inputs() {
  clang-tidy --version
  clang-tidy --dump-config "$file" --
  echo "$command"
  (cd "$(jq -r .directory <<<"$entry")" && sh -c "${command% -o *} -E -C -dD \"\$0\"" "$root/$file")
}
digest=$(inputs | sed "s|$root||g" | sha256sum | cut -d ' ' -f 1)
[[ ! -e $passed/$digest ]] || exit 0

if ! findings=$(clang-tidy -p build --quiet --extra-arg=-Wno-unknown-warning-option "$file" 2>&1); then
  echo "$findings" >&2
  exit 1
fi
mkdir -p "$passed"
touch "$passed/$digest"
