# shellcheck shell=bash
# Makes the GPU check's installation, which works wherever it is copied to. Source it from the top of the checkout, after
# a build.

# install_tree FOLDER
install_tree() {
  cmake --install build --prefix "$1" --strip >/dev/null
  # The units name their prefix, and a service needs root anyway.
  rm -r "$1/lib/systemd" "$1/lib/sysusers.d" "${1:?}/etc"
}

# carry_libraries FOLDER: adds the system's libraries that the folder's programs need, apart from the C library and
# the driver, together with their licences.
carry_libraries() {
  local tree=$1 carried=$1/lib/kcache programs library package file up
  programs=("$tree"/bin/* "$tree"/libexec/kcache/* "$(find "$tree" -type f -name 'libkcache.so.*')")
  mkdir -p "$carried" "$tree/share/doc/kcache/licenses"
  ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|cuda|kcache)\.so/ {print $3}' | sort -u |
    while read -r library; do
      cp -L "$library" "$carried/"
      package=$(dpkg-query -S "*/$(basename "$(realpath "$library")")" | sed 's/:.*//; q')
      cp -L "/usr/share/doc/$package/copyright" "$tree/share/doc/kcache/licenses/$package"
    done
  for file in "${programs[@]}" "$carried"/*; do
    up=$(realpath --relative-to="$(dirname "$file")" "$tree/lib")
    patchelf --set-rpath "\$ORIGIN/$up/kcache:\$ORIGIN/$up" "$file"
  done
}
