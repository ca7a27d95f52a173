# shellcheck shell=bash
# NVIDIA's wheels of NVRTC and nvJitLink, for each minor release of CUDA. There was no 12.7.
# Source it after packaging/setup.sh.

declare -A toolkit_versions=(
  [12.0]=12.0.140 [12.1]=12.1.105 [12.2]=12.2.140 [12.3]=12.3.107 [12.4]=12.4.127 [12.5]=12.5.82 [12.6]=12.6.85
  [12.8]=12.8.93 [12.9]=12.9.86 [13.0]=13.0.88 [13.1]=13.1.115 [13.2]=13.2.86 [13.3]=13.3.33 [13.4]=13.4.92
  [13.5]=13.5.79
)
# Where the version of nvJitLink or libNVVM is another.
declare -A linker_versions=([12.3]=12.3.101) nvvm_versions=([12.4]=12.4.131)

all_releases() {
  printf '%s\n' "${!toolkit_versions[@]}" | sort -V
}

# provide_release RELEASE: installs it in .cache/cuda-RELEASE, and its libNVVM in .cache/nvvm-RELEASE.
provide_release() {
  local version=${toolkit_versions[$1]:-} suffix=
  [[ -n $version ]] || die "$1 is not a release of CUDA. These are: $(all_releases | xargs)"
  [[ $1 != 12.* ]] || suffix=-cu12
  provide_wheels "cuda-$1" "nvidia-cuda-nvrtc$suffix==$version" \
    "nvidia-nvjitlink$suffix==${linker_versions[$1]:-$version}"
  # Before CUDA 13, libNVVM came with nvcc.
  provide_wheels "nvvm-$1" "nvidia-$([[ $1 == 12.* ]] && echo cuda-nvcc-cu12 || echo nvvm)==${nvvm_versions[$1]:-$version}"
}
