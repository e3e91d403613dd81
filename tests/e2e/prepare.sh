#!/usr/bin/env bash
# Puts promtool into the user's cache. conda-forge has none, so it is unpacked from Debian's
# package, which needs no root and starts no service.
set -euo pipefail

promtool=${XDG_CACHE_HOME:-$HOME/.cache}/berth/promtool
[[ ! -x $promtool ]] || exit 0
if ! type apt-get &>/dev/null; then
  echo "LEFT OUT: the tests of the alerts and the dashboard. Put promtool at $promtool." >&2
  exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial "$(dirname "$promtool")"
options=(-qq -o Dir::State::lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
apt-get "${options[@]}" update
# Later releases give it a package of its own.
apt-get "${options[@]}" download promtool 2>/dev/null || apt-get "${options[@]}" download prometheus
dpkg-deb --extract ./*.deb files
install files/usr/bin/promtool "$promtool.part"
mv "$promtool.part" "$promtool"
