#!/usr/bin/env bash
# .ci/tidy.sh [TARGET]...: runs clang-tidy on those CMake targets, or on all. It passes over one that has passed
# before with the same text, headers, flags, checks and clang-tidy. Run it from the top of the checkout, after a build.
#
# A target's sources are checked as one file, as most of the time goes into the libraries' headers.
set -euo pipefail

root=$(pwd -P)
passed=${XDG_CACHE_HOME:-$HOME/.cache}/kcache-tidy
# What is compiled of this project, less generated code.
entries=$(jq 'map(.target = (.command | capture(" -o \\S*CMakeFiles/(?<name>[^/]*)\\.dir/").name)
  | select((.directory + "/proto/") as $generated | .file | startswith($generated) | not))' build/compile_commands.json)

# Reads file names, and gives for one of CMake's unity files those that it includes.
sources() {
  local file
  while read -r file; do
    if [[ $file == */unity_*.cxx ]]; then sed -n 's/^#include "\(.*\)"/\1/p' "$file"; else echo "$file"; fi
  done
}

if (($# != 1)); then
  targets=("$@")
  if (($# == 0)); then
    mapfile -t targets < <(jq -r 'group_by(.target) | sort_by(-length)[][0].target' <<<"$entries")
    unbuilt=$(comm -23 <(git ls-files '*.c' '*.cpp' | sort) \
      <(jq -r '.[].file' <<<"$entries" | sources | sed "s|^$root/||" | sort -u))
    [[ -z $unbuilt ]] || { echo "not part of the build: $unbuilt" >&2 && exit 1; }
  fi
  printf '%s\0' "${targets[@]}" | xargs -0 -n 1 -P "$(nproc)" "$0"
  exit
fi

mapfile -t files < <(jq -r --arg target "$1" '.[] | select(.target == $target).file' <<<"$entries" | sources)
command=$(jq -r --arg target "$1" 'first(.[] | select(.target == $target)).command' <<<"$entries")
# The static analyzer takes what a file of this name includes for the file's own code.
whole=$root/build/tidy/$1/UnifiedSource.${files[0]##*.}
mkdir -p "$(dirname "$whole")"
[[ $command != *" -o tests/"* ]] || cp tests/.clang-tidy "$(dirname "$whole")"
printf '#include "%s" // NOLINT(bugprone-suspicious-include)\n' "${files[@]}" >"$whole"
command=${command% -o *}
jq -n --arg file "$whole" --arg command "$command -c '$whole'" --arg folder "$root/build" \
  '[{file: $file, command: $command, directory: $folder}]' >"$(dirname "$whole")/compile_commands.json"

# The checkout's own path is left out, so that a new clone starts warm.
inputs() {
  clang-tidy --version
  clang-tidy --dump-config "$whole" --
  echo "$command"
  (cd build && sh -c "$command -E -C -dD \"\$0\"" "$whole")
}
digest=$(inputs | sed "s|$root||g" | sha256sum | cut -d ' ' -f 1)
[[ ! -e $passed/$digest ]] || exit 0

if ! findings=$(clang-tidy -p "$(dirname "$whole")" --quiet --extra-arg=-Wno-unknown-warning-option "$whole" 2>&1); then
  echo "$findings" >&2
  exit 1
fi
mkdir -p "$passed"
touch "$passed/$digest"
