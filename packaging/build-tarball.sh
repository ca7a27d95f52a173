#!/usr/bin/env bash
# Makes a tarball in dist/ that carries its libraries, and works wherever it is unpacked. It comes from the wheel's build.
set -euo pipefail
"$(dirname "$0")/build-wheel.sh" | tail -n 1
