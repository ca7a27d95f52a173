#!/bin/sh
# check_ptx.sh PTX SCRATCH RESULT: loads the PTX under "cachectl run --ptx", in each way that a program can. Each run must
# print RESULT, and all but the first must be hits. It exits with 77 if there is no ptxas that suits the driver.
set -eu
ptx=$1 summary=$2/ptx-summary expected=$3
wanted="0 hits, 1 miss"
for way in linked dlsym address; do
  for function in cuModuleLoadData cuModuleLoadDataEx cuLibraryLoadData; do
    result=$(cachectl run --ptx --summary -- load-ptx "$way" "$function" "$ptx" 2>"$summary") || true
    case "$result: $(cat "$summary")" in
      "$expected: cachectl: $wanted, 0 joined, 0 bypassed"*) wanted="1 hit, 0 misses" ;;
      *"there is no ptxas"*) tail -n 1 "$summary" && exit 77 ;;
      *) cat "$summary" && echo "$function, found as $way, gave: $result" && exit 1 ;;
    esac
  done
done
echo "one miss and eight hits, each of which $expected"
