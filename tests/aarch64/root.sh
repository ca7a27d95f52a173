# shellcheck shell=bash
# Debian's arm64 packages and NVIDIA's AArch64 wheels, unpacked in folders of their own. Source it after
# packaging/setup.sh. The machine's own packages are not touched.

mkdir -p .cache/aarch64
arm_cache=$PWD/.cache/aarch64
arm_root=$arm_cache/root

# Runs apt-get with the machine's sources, for arm64, and as if nothing were installed.
arm_apt() {
  local state=$arm_cache/apt
  mkdir -p "$state"/{lists,archives}/partial
  : >"$state/status"
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Install-Recommends=false \
    -o "APT::Sandbox::User=$(id -un)" -o "Dir::State=$state" -o "Dir::State::status=$state/status" \
    -o "Dir::Cache=$state" "$@" >&2
}

# provide_arm_root PACKAGE...: unpacks them and all that they need. None of their scripts is run.
provide_arm_root() {
  [[ ! -f $arm_root/wanted || $(<"$arm_root/wanted") != "$*" ]] || return 0
  say "Fetching Debian's packages for arm64"
  rm -rf "$arm_root" "$arm_cache/apt/archives"
  arm_apt update || say "Some package lists could not be updated. Trying with the others"
  arm_apt install --yes --download-only "$@"
  local package link
  for package in "$arm_cache"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$arm_root"; done
  # The linker would follow an absolute link out of the folder.
  find "$arm_root" -lname '/*' | while read -r link; do ln -sfnr "$arm_root$(readlink "$link")" "$link"; done
  echo "$*" >"$arm_root/wanted"
}

# provide_arm_wheels NAME REQUIREMENT...: installs them in a folder of $arm_cache/wheels.
provide_arm_wheels() {
  provide_wheels "aarch64/wheels/$1" --no-deps --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
    --platform manylinux_2_27_aarch64 --python-version 3.11 "${@:2}"
}

# Builds Debian's source of Linux with pages of 64 KiB, as $arm_cache/large-pages/Image.
provide_large_page_kernel() {
  local config=$PWD/tests/aarch64/large_pages.config folder=$arm_cache/large-pages
  ! cmp -s "$config" "$folder/wanted" || return 0
  say "Building a kernel with pages of 64 KiB"
  install_packages bc bison flex make xz-utils
  if [[ ! -d $folder/source ]]; then
    mkdir -p "$folder/unpacking"
    (cd "$folder" && arm_apt download linux-source-6.1)
    dpkg-deb --fsys-tarfile "$folder"/linux-source-*.deb | tar -xO --wildcards '*/linux-source-*.tar.xz' |
      tar -xJ -C "$folder/unpacking" --strip-components 1 --exclude '*/drivers/gpu/drm/*/*.[ch]'
    rm "$folder"/linux-source-*.deb
    mv "$folder/unpacking" "$folder/source"
  fi
  make -s -C "$folder/source" "-j$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- "KCONFIG_ALLCONFIG=$config" \
    allnoconfig Image
  cp "$folder/source/arch/arm64/boot/Image" "$folder/Image"
  cp "$config" "$folder/wanted"
}
