#!/usr/bin/env bash
# Checks the rules of docs/architecture.md on who may include what. Run it from the top of a checkout.
#
# The order of the folders is that of the add_folder() calls in common/, client/ and daemon/CMakeLists.txt.
set -euo pipefail

# These make requests for one tool or another, or list them all. No other folder may know a tool by name.
front_ends='^(common/tools/.+|client/(unused_headers|programs|library|intercept|cachectl/(manifest|commands)))$'

declare -A place
count=0
for top in common client daemon; do
  while read -r folder; do
    place[$top/$folder]=$((++count))
  done < <(sed -n 's/^add_folder(\([^ )]*\).*/\1/p' "$top/CMakeLists.txt")
done
# The programs themselves come last. The preload library is in C, and includes nothing of the rest.
for folder in client/cachectl client/preload daemon; do place[$folder]=$((++count)); done

faults=0
fault() {
  echo "$1" >&2
  faults=$((faults + 1))
}

# Prints why the first folder may not include from the second, if it may not.
objection() {
  local from=$1 to=$2
  # libkcache.so shares a few headers with the preloaded libraries, and links to none of them.
  if [[ $from == "$to" || ($from == client/intercept && $3 =~ ^client/preload/(attaching|functions)\.h$) ||
    ($from == client/compilers/watching && $3 == client/preload/stage_reports.h) ]]; then
    return
  elif [[ ! -v place[$to] ]] || ((${place[$to]} > ${place[$from]})); then
    echo "which does not lie above it"
  elif [[ $from == client/preload ]]; then
    echo "but it must need only the C library"
  elif [[ $to != common/* && (${to%%/*} != "${from%%/*}" || $from == daemon/worker || $to == daemon/worker) ]]; then
    echo "which is part of another program"
  elif [[ $to == common/tools/* && $to != common/tools/list && ! $from =~ $front_ends ]]; then
    echo "but it may know tools only through the class Tool"
  fi
}

while read -r file; do
  from=${file%/*}
  if [[ ! -v place[$from] ]]; then
    fault "$file: no add_folder() names its folder"
    continue
  fi
  while read -r included; do
    why=$(objection "$from" "${included%/*}" "$included")
    [[ -z $why ]] || fault "$file includes $included, $why"
  done < <(sed -En 's,^#include "((common|client|daemon|tests)/.*)".*,\1,p' "$file")
  if [[ $file != common/base/mutex.hpp ]] && grep -Eq 'std::\w*mutex\b' "$file"; then
    fault "$file has a std::mutex, which Clang cannot check. Use Mutex of common/base/mutex.hpp"
  fi
done < <(find common client daemon -regex '.*\.[ch]\(pp\)?' -not -path 'client/include/*')

((faults == 0))
