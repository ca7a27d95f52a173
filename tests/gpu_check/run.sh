#!/bin/sh
# run [REPORT [JOB...]]: checks kcache on this machine's GPU, and writes a report, by default to gpu-report.txt.
#
# It needs a shell, coreutils, a driver and CUDA 13. The time limits of its steps add up to less than ten minutes, apart
# from the whole jobs, which come last and have nine minutes each. The arguments choose among those, and "none" skips them.
# The exit status is 0 if all passed, 1 if a step failed, and 2 if there is no GPU and the other steps passed.
set -u
here=$(cd "$(dirname "$0")" && pwd)
report=${1:-gpu-report.txt}
: >"$report" || exit 1
[ $# -eq 0 ] || shift
[ $# -gt 0 ] || set -- gpt2 resnet gpt2-tuned gpt2-8-ranks flax jax-small
# The status with which a step says that it cannot run here.
not_run=77

say() {
  printf '%s\n' "$*" | tee -a "$report"
}

give_up() {
  say "FAILED: $*"
  exit 1
}

# Sets "library" and "toolkit" from the first place that has NVRTC 13.
find_toolkit() {
  wheels=$(timeout 10 python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))' 2>/dev/null)
  for toolkit in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /usr/local/cuda-13* /opt/cuda \
    "${CONDA_PREFIX:-}" "$wheels/nvidia/cu13"; do
    for library in "$toolkit/lib64/libnvrtc.so.13" "$toolkit/lib/libnvrtc.so.13"; do
      [ -z "$toolkit" ] || [ ! -e "$library" ] || return 0
    done
  done
  return 1
}

# step TITLE SECONDS COMMAND...: the last line that the command prints is its result.
step() {
  title=$1 seconds=$2
  shift 2
  timeout --kill-after 2 "$seconds" "$@" >"$scratch/output" 2>&1 </dev/null
  status=$?
  result=$(tail -n 1 "$scratch/output")
  case $status in
    0) say "passed   $title: $result" ;;
    "$not_run") say "not run  $title: $result" ;;
    124 | 137) failures=$((failures + 1)) && say "FAILED   $title: it took more than $seconds seconds" ;;
    *) failures=$((failures + 1)) && say "FAILED   $title: $result" ;;
  esac
  { printf '\n--- %s ---\n' "$title" && cat "$scratch/output"; } >>"$scratch/details"
}

# tests TITLE SECONDS FILTER
tests() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  step "$1" "$2" sh -c 'output=$(library-tests "--gtest_filter=$0" 2>&1); status=$?; printf "%s\n" "$output"
    case $output in *"[  PASSED  ] 0 tests"*) status=1 ;; esac; exit $status' "$3"
}

export PATH="$here/bin:$PATH"
version=$(kcached --version 2>&1) ||
  give_up "the programs do not start. They need glibc $(cat "$here/glibc-version") or newer: $version"
find_toolkit || give_up "no CUDA 13 toolkit was found. Set CUDA_HOME to the folder above libnvrtc.so.13"
scratch=$(mktemp -d) || give_up "cannot make a temporary folder"
trap 'timeout 5 cachectl stop >/dev/null 2>&1; rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
# The check has a personal daemon and a store of its own, and leaves any other alone.
unset KCACHE_SOCKET KCACHE_DISABLE
export XDG_CACHE_HOME="$scratch" KCACHE_SYSTEM_SOCKET="$scratch/no-system-daemon"
export CUDA_HOME="$toolkit" KCACHE_TEST_SOURCE="$here" CUDA_CACHE_PATH="$scratch/driver-cache"
# NVRTC finds its builtins only through the loader's search path.
with_builtins="LD_LIBRARY_PATH=$(dirname "$library")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
failures=0

gpu=$(timeout 20 describe-gpu) && has_gpu=true || has_gpu=false
say "kcache:  $version"
say "date:    $(date -u '+%Y-%m-%d %H:%M UTC')"
say "system:  $(uname -srm), $(nproc) cores"
say "toolkit: $(realpath "$library")"
say "GPU:     ${gpu:-the driver does not answer}"
say

tests "compiling and linking" 40 'Compiling.*-*TheExamplesRun'
if $has_gpu; then
  tests "launching on the GPU" 50 'Launching.*'
  step "PTX under cachectl run --ptx" 25 "$here/tests/gpu_check/check_ptx.sh" "$here/tests/kernels/store.ptx" "$scratch" \
    "stored 42"
  for framework in cupy torch attention triton; do
    if command -v python3 >/dev/null; then
      step "$framework under cachectl run" 70 python3 "$here/tests/gpu_check/framework.py" "$framework"
    else
      say "not run  $framework under cachectl run: python3 is not installed"
    fi
  done
else
  say "not run  launching on the GPU, --ptx, and CuPy, PyTorch, cuDNN and Triton: there is no GPU"
fi

time_hits=$here/tests/gpu_check/time_hits.sh
step "a small kernel" 25 env "$with_builtins" "$time_hits" "$library" "$scratch" "$here/tests/kernels/saxpy.cu"
if [ -d "$toolkit/include/cccl/cub" ]; then
  step "a kernel with CUB" 75 env "$with_builtins" "$time_hits" "$library" "$scratch" \
    "$here/tests/kernels/cub_reduce.cu" -std=c++17 "-I$toolkit/include" "-I$toolkit/include/cccl"
else
  say "not run  a kernel with CUB: the toolkit has no CUB headers"
fi

for job in "$@"; do
  if [ "$job" = none ]; then
    continue
  elif $has_gpu && command -v python3 >/dev/null; then
    step "the whole job $job" 540 python3 "$here/tests/bench/whole_jobs.py" --device cuda --this-python \
      --cachectl "$here/bin/cachectl" --summary "$job"
  else
    say "not run  the whole job $job: it needs a GPU and python3"
  fi
done

say
if [ "$failures" -gt 0 ]; then
  outcome=1 && say "Steps that failed: $failures. Their output is in $report."
elif $has_gpu; then
  outcome=0 && say "The GPU check has passed."
else
  outcome=2 && say "There is no GPU, so the GPU check has not passed. All that runs without one has."
fi
cat "$scratch/details" >>"$report"
exit $outcome
