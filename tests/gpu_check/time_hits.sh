#!/bin/sh
# time_hits.sh LIBNVRTC SCRATCH KERNEL [OPTION]...: times a new process that gets the kernel in three ways. NVRTC
# compiles it, NVRTC takes it from its own cache, or kcache serves it. All three must give the same code.
set -eu
library=$1 scratch=$2/timing kernel=$3
shift 3
rm -rf "$scratch"
mkdir "$scratch"
export CUDA_CACHE_PATH="$scratch/own-cache" KCACHE_PATHS=exact

# compile WAY [OPTION]...
compile() {
  way=$1
  shift
  set -- timed-compile "$library" "$kernel" "$scratch/$way.cubin" -arch=sm_90 "$@"
  case $way in
    compiled) CUDA_CACHE_DISABLE=1 "$@" ;;
    own) CUDA_CACHE_DISABLE=0 "$@" ;;
    hit) cachectl run --summary -- "$@" 2>"$scratch/summary" ;;
  esac
}

median() {
  middle=$(sort -n "$scratch/$1" | head -n 3 | tail -n 1)
  echo "$((middle / 1000)).$((middle % 1000 / 100)) ms"
}

compile own "$@" >/dev/null
compile hit "$@" >/dev/null
for _ in 1 2 3 4 5; do
  for each in compiled own hit; do compile "$each" "$@" >>"$scratch/$each"; done
  case $(cat "$scratch/summary") in
    *" 1 hit, 0 misses, 0 joined, 0 bypassed"*) ;;
    *) cat "$scratch/summary" && exit 1 ;;
  esac
done

own=$(median own)
[ -d "$CUDA_CACHE_PATH" ] || own="$own, though NVRTC kept no cache"
if [ "$(cksum <"$scratch/hit.cubin")" != "$(cksum <"$scratch/compiled.cubin")" ]; then
  echo "the code from kcache is not NVRTC's"
  exit 1
fi
echo "compiled $(median compiled); from NVRTC's own cache $own; from kcache $(median hit)"
