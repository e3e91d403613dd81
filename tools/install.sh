#!/usr/bin/env bash
# tools/bazel run //:install -- PREFIX
#
# Installs berth with its drivers, the driver ABI's header and the shared libraries
# that they need. The result is relocatable, and needs neither the checkout nor the
# toolchain.
set -euo pipefail

patchelf=$PWD/$1
if [[ $# != 2 || -z $2 ]]; then
  echo "usage: tools/bazel run //:install -- PREFIX" >&2
  exit 2
fi
product=$PWD
cd "${BUILD_WORKING_DIRECTORY:-.}"
mkdir -p "$2"
prefix=$(readlink -f "$2")
cd "$product"

# Files arrive by rename, so that a running server keeps those that it has open.
place() {
  local source=$1 target=$prefix/$2 mode=$3 rpath=${4:-}
  mkdir -p "${target%/*}"
  cp "$source" "$target.new"
  chmod "$mode" "$target.new"
  [[ -z $rpath ]] || "$patchelf" --force-rpath --set-rpath "$rpath" "$target.new"
  mv -f "$target.new" "$target"
}

# Libraries stay private, so that they never stand in for the system's.
toolchain=$("$patchelf" --print-rpath bin/berth | cut -d: -f1)
ldd bin/berth lib/berth/drivers/* | sed -n 's/^\t\(.*\) => \(.*\) (0x.*/\1 \2/p' | sort -u -k1,1 |
  while read -r name path; do
    if [[ $path == "$toolchain"/* ]]; then
      place "$path" "lib/berth/$name" 755 "\$ORIGIN"
    fi
  done
for driver in lib/berth/drivers/*; do
  place "$driver" "$driver" 755 "\$ORIGIN/.."
done
place bin/berth bin/berth 755 "\$ORIGIN/../lib/berth"
place driver_shim/api/berth_driver.h include/berth/berth_driver.h 644
place proto/berth.proto share/berth/berth.proto 644
place deploy/prometheus-alerts.yaml share/berth/prometheus-alerts.yaml 644

echo "Installed $("$prefix/bin/berth" version) as $prefix/bin/berth"
