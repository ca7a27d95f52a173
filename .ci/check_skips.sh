#!/usr/bin/env bash
# .ci/check_skips.sh RESULTS: fails if the JUnit file of ctest or pytest has a skipped test that
# tests/allowed_skips.txt does not list.
set -euo pipefail

skipped=$(sed 's/<testcase /\n&/g' "$1" |
  sed -En 's/^<testcase[^>]* name="([^"]*)"[^>]*( status="(notrun|disabled)"|><skipped).*/\1/p')
if grep --invert-match --line-regexp --extended-regexp --file "$(dirname "$0")/../tests/allowed_skips.txt" <<<"$skipped" >&2; then
  echo "These tests were skipped, and tests/allowed_skips.txt does not list them" >&2
  exit 1
fi
