# shellcheck shell=bash
# The set-up that the scripts share. Source it from the top of the checkout.

# shellcheck disable=SC2034 # For the scripts that source this.
build_packages=(
  cmake g++ ninja-build pkg-config
  libcli11-dev libgrpc++-dev libnanopb-dev libnghttp2-dev libprotobuf-dev librocksdb-dev libseccomp-dev
  libspdlog-dev nanopb nettle-dev nlohmann-json3-dev protobuf-compiler protobuf-compiler-grpc
  grpc-proto libhiredis-dev libprotozero-dev libssl-dev libsystemd-dev libtomlplusplus-dev libutfcpp-dev
  libcurl4-openssl-dev prometheus-cpp-dev
)

# NVRTC, nvJitLink, and the headers that the sample kernels include.
toolkit_wheels=(
  nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-cccl==13.0.85 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88
  nvidia-nvjitlink==13.0.88
)
toolkit_conda_packages=(
  cuda-nvrtc-dev=13.0.88 cuda-cccl=13.0.85 cuda-cudart-dev=13.0.96 libnvjitlink-dev=13.0.88
  "cuda-crt-dev_linux-${HOSTTYPE/x86_64/64}=13.0.88"
)
# Many tests mostly wait, so two run on each core.
# shellcheck disable=SC2034 # For the scripts that source this.
tests_at_once=$((2 * $(nproc)))
fetched_toolkit=$PWD/.cache/cuda-13.0.88

say() {
  printf '==> %s\n' "$*" >&2
}

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Installs those of the packages that are missing, through sudo unless this is root. Scripts that run side by side take
# turns, because apt would fail.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so nothing is installed. You need the equivalents of: $*"
    return
  fi
  local package missing=() as_root=(flock --close "${BASH_SOURCE[0]}" env DEBIAN_FRONTEND=noninteractive)
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "packages are missing. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo "${as_root[@]}")
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "Some package lists could not be updated. Trying with the others"
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

project_version() {
  sed -n 's/^project(kcache VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt
}

# Whether the folder has CUDA 13, which the tests are written for, with nvJitLink and CUB.
is_toolkit() {
  [[ (-e $1/lib64/libnvrtc.so.13 || -e $1/lib/libnvrtc.so.13) && -f $1/include/nvJitLink.h ]] &&
    [[ -f $1/include/cuda_fp16.h && -d $1/include/cccl/cub ]]
}

# pip_install FOLDER ARGUMENT...: Python compiles the few modules that are used when it first imports them.
pip_install() {
  python3 -m pip --version &>/dev/null || install_packages python3-pip ca-certificates
  python3 -m pip install --quiet --no-compile --only-binary :all: --retries 2 --timeout 30 --target "$@" >&2
}

# provide_wheels NAME REQUIREMENT...: installs them in .cache/NAME, unless that has been done.
provide_wheels() (
  folder=.cache/$1
  mkdir -p "${folder%/*}"
  # Another script may be fetching the same.
  exec {lock}>"$folder.lock"
  flock "$lock"
  wanted="$* for $(python3 --version)"
  [[ ! -f $folder/wanted || $(<"$folder/wanted") != "$wanted" ]] || return 0
  say "Fetching ${*:2}"
  rm -rf "$folder"
  pip_install "$folder" "${@:2}" || die "cannot fetch ${*:2} from PyPI"
  python=$(python3 -c 'import sys; print(sys.executable)')
  # That path may lead through this checkout's link to .cache, which later checkouts share.
  ln -s "$(realpath "${python%/*}")/${python##*/}" "$folder/interpreter"
  echo "$wanted" >"$folder/wanted"
)

# conda_create FOLDER PACKAGE...
conda_create() {
  local client
  client=$(command -v micromamba || command -v mamba || command -v conda) || return
  "$client" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# provide_conda_packages NAME PACKAGE...: installs their builds for glibc 2.28 in .cache/NAME, unless that has been done.
provide_conda_packages() {
  local folder
  mkdir -p .cache
  folder=$(realpath .cache)/$1
  # An environment cannot be moved, so its path is part of what is wanted.
  [[ ! -f $folder/wanted || $(<"$folder/wanted") != "$folder ${*:2}" ]] || return 0
  say "Fetching ${*:2}"
  rm -rf "$folder"
  # The unpacked packages are kept beside the environment, because only they have the licences.
  CONDA_OVERRIDE_GLIBC=2.28 CONDA_PKGS_DIRS=$folder.packages conda_create "$folder" "${@:2}" ||
    die "cannot fetch these from conda-forge, which takes micromamba, mamba or conda"
  echo "$folder ${*:2}" >"$folder/wanted"
}

# Each of these fills the folder $1, and prints the toolkit's path below it.
fetch_wheels() {
  pip_install "$1" --no-deps "${toolkit_wheels[@]}" && echo nvidia/cu13
}

fetch_conda_packages() {
  conda_create "$1" "${toolkit_conda_packages[@]}" && (cd "$1" && echo targets/*)
}

# The link is made last, so a download that was cut off is never taken for a toolkit.
fetch_toolkit() {
  local files=$fetched_toolkit.files below
  rm -rf "$files" "$fetched_toolkit"
  mkdir -p "$(dirname "$files")"
  say "No CUDA 13 toolkit with its headers. Fetching NVIDIA's wheels from PyPI"
  if ! below=$(fetch_wheels "$files"); then
    say "PyPI did not answer. Trying conda-forge"
    rm -rf "$files"
    below=$(fetch_conda_packages "$files") ||
      die "cannot fetch a toolkit from PyPI, nor from conda-forge (that takes micromamba, mamba or conda)." \
        "Install CUDA 13, and set CUDA_HOME"
  fi
  ln -s "$(basename "$files")/$below" "$fetched_toolkit"
  is_toolkit "$fetched_toolkit" || die "what was fetched to $files is not a whole toolkit"
}

# Exports CUDA_HOME.
provide_toolkit() {
  local place
  for place in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda "$fetched_toolkit"; do
    if [[ -n $place ]] && is_toolkit "$place"; then
      export CUDA_HOME=$place
      return
    fi
  done
  fetch_toolkit
  export CUDA_HOME=$fetched_toolkit
}

# Builds in build/. The arguments are for CMake.
build() {
  say "Building"
  CMAKE_GENERATOR=Ninja cmake -S . -B build --log-level=WARNING "$@" &&
    cmake --build build --parallel "$(nproc)"
}
