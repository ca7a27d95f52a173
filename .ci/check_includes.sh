#!/usr/bin/env bash
# Checks the rules of docs/architecture.md on who may include what. Run it from the top of a checkout.
#
# The order of the folders is that of the add_folder() calls in common/, client/ and daemon/CMakeLists.txt.
set -euo pipefail

# These make requests for one tool or another, or list them all. No other folder may know a tool by name.
front_ends='^(common/tools/.+|client/(unused_headers|recording|programs|library|intercept|cachectl/(manifest|commands)))$'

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

# check_include FILE INCLUDED
check_include() {
  local from=${1%/*} to=${2%/*} why=""
  # libkcache.so shares a few headers with the preloaded libraries, and links to none of them.
  if [[ $from == "$to" || ($from == client/intercept && $2 =~ ^client/preload/(attaching|functions)\.h$) ||
    ($from == client/compilers/watching && $2 == client/preload/stage_reports.h) ]]; then
    return
  elif [[ ! -v place[$to] ]] || ((${place[$to]} > ${place[$from]})); then
    why="which does not lie above it"
  elif [[ $from == client/preload ]]; then
    why="but it must need only the C library"
  elif [[ $to != common/* && (${to%%/*} != "${from%%/*}" || $from == daemon/worker || $to == daemon/worker) ]]; then
    why="which is part of another program"
  elif [[ $to == common/tools/* && $to != common/tools/list && ! $from =~ $front_ends ]]; then
    why="but it may know tools only through the class Tool"
  fi
  [[ -z $why ]] || fault "$1 includes $2, $why"
}

while read -r file; do
  from=${file%/*}
  if [[ ! -v place[$from] ]]; then
    fault "$file: no add_folder() names its folder"
    continue
  fi
  while read -r included; do
    check_include "$file" "$included"
  done < <(sed -En 's,^#include "((common|client|daemon|tests)/.*)".*,\1,p' "$file")
  if [[ $file != common/base/mutex.hpp ]] && grep -Eq 'std::\w*mutex\b' "$file"; then
    fault "$file has a std::mutex, which Clang cannot check. Use Mutex of common/base/mutex.hpp"
  fi
done < <(find common client daemon -regex '.*\.[ch]\(pp\)?' -not -path 'client/include/*')

((faults == 0))
