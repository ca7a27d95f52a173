#!/usr/bin/env bash
# Builds the Debian packages in dist/. $DEBFULLNAME and $DEBEMAIL name whoever builds them.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=packaging/setup.sh
source packaging/setup.sh

install_packages "${build_packages[@]}" build-essential debhelper git
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/kcache" dist
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -a -t "$work/kcache"
cp -a packaging/debian "$work/kcache/debian"

maintainer="${DEBFULLNAME:-The kcache project} <${DEBEMAIL:-kcache@packages.invalid}>"
sed -i "s|^Maintainer: .*|Maintainer: $maintainer|" "$work/kcache/debian/control"
printf 'kcache (%s) stable; urgency=medium\n\n  * Built from the source of this version.\n\n -- %s  %s\n' \
  "$(project_version)" "$maintainer" "$(date -R)" >"$work/kcache/debian/changelog"

(cd "$work/kcache" && dpkg-buildpackage --build=binary --no-sign)
mv "$work"/*.deb dist/
ls dist/*.deb
