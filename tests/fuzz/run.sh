#!/usr/bin/env bash
# tests/fuzz/run.sh [INPUTS [SEED]]: gives each fuzz target that many generated inputs. Build the preset "fuzz" first.
# An input that fails is kept in build-fuzz/.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

[[ -x build-fuzz/bin/kcache-fuzz ]] || die "the fuzzer is not built. Run: cmake --preset fuzz && cmake --build --preset fuzz"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for seeds in tests/fuzz/seeds/*; do
  target=${seeds##*/}
  mkdir "$work/$target"
  if ! KCACHE_FUZZ_TARGET=$target build-fuzz/bin/kcache-fuzz "-runs=${1:-20000}" "-seed=${2:-1}" -timeout=30 \
    "-artifact_prefix=build-fuzz/$target-" "$work/$target" "$seeds" 2>"$work/log"; then
    tail -n 60 "$work/log" >&2
    die "the fuzz target $target has failed"
  fi
  say "Fuzzed $target: $(tail -n 1 "$work/log")"
done
