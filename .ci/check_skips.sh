#!/usr/bin/env bash
# .ci/check_skips.sh RESULTS: fails if ctest's JUnit file has a skipped test that tests/allowed_skips.txt does not list.
set -euo pipefail

skipped=$(sed -n 's/.*<testcase name="\([^"]*\)".* status="\(notrun\|disabled\)".*/\1/p' "$1")
if grep --invert-match --line-regexp --extended-regexp --file "$(dirname "$0")/../tests/allowed_skips.txt" <<<"$skipped" >&2; then
  echo "These tests were skipped, and tests/allowed_skips.txt does not list them" >&2
  exit 1
fi
