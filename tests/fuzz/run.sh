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
# fuzz INPUTS SEED TARGET
fuzz() {
  mkdir "$work/$3"
  if ! KCACHE_FUZZ_TARGET=$3 build-fuzz/bin/kcache-fuzz "-runs=$1" "-seed=$2" -timeout=30 \
    "-artifact_prefix=build-fuzz/$3-" "$work/$3" "tests/fuzz/seeds/$3" 2>"$work/$3.log"; then
    tail -n 60 "$work/$3.log" >&2
    die "the fuzz target $3 has failed"
  fi
  say "Fuzzed $3: $(tail -n 1 "$work/$3.log")"
}

export work
export -f fuzz say die
basename -a tests/fuzz/seeds/* | xargs -n 1 -P "$(nproc)" bash -ec 'fuzz "$@"' fuzz "${1:-20000}" "${2:-1}"
