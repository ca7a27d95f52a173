#!/usr/bin/env bash
# Checks packaging/kubernetes without a cluster. A real API server admits the manifests, and their containers then run
# under a real container runtime, as does the image of packaging/image.
# It needs root. Run tests/run.sh first, for the build.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

((EUID == 0)) || die "this test needs root, to run containers as several users"
build_folder=$(realpath "${KCACHE_BUILD:-build}")
[[ -x $build_folder/bin/nvrtc-direct ]] || die "the tests are not built. Run tests/run.sh first"
install_packages iproute2 openssl python3 util-linux
provide_toolkit
provide_wheels ptxas --no-deps nvidia-cuda-nvcc==13.0.88
provide_conda_packages kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 \
  buildah=1.43.0 containers-common=0.64.2 netavark=1.17.2 runc=1.4.1

# The store must be on a disk that allows programs to run, which /tmp may not be.
scratch=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$scratch"' EXIT
# In these namespaces the servers reach nothing outside, and every process and mount ends with the test.
unshare --net --mount --pid --fork --kill-child --mount-proc \
  python3 -B tests/kubernetes/check.py "$build_folder" "$scratch"
