#!/usr/bin/env bash
# tools/bazel run //:install -- PREFIX
#
# Installs berth with its drivers, the conformance suite, the SDK and the shared libraries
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
drivers=(lib/berth/drivers/*.so lib/berth/drivers/berth-worker)
ldd bin/* lib/libberth.so "${drivers[@]}" | sed -n 's/^\t\(.*\) => \(.*\) (0x.*/\1 \2/p' | sort -u -k1,1 |
  while read -r name path; do
    if [[ $path == "$toolchain"/* ]]; then
      place "$path" "lib/berth/$name" 755 "\$ORIGIN"
    fi
  done
for driver in "${drivers[@]}"; do
  place "$driver" "$driver" 755 "\$ORIGIN/.."
done
for program in bin/*; do
  place "$program" "$program" 755 "\$ORIGIN/../lib/berth"
done
place lib/libberth.so lib/libberth.so 755 "\$ORIGIN/berth"
place abi/berth_driver.h include/berth/berth_driver.h 644
place runtime/api/berth.h include/berth/berth.h 644
for model in share/berth/conformance/* lib/berth/drivers/witness.calbin; do
  place "$model" "$model" 644
done
for file in examples/*/* simulator/profiles/*; do
  place "$file" "share/berth/${file#simulator/}" 644
done
place proto/berth.proto share/berth/berth.proto 644
for file in deploy/*.* deploy/chart/*.yaml deploy/chart/templates/*; do
  place "$file" "share/berth/$file" 644
done
place <(bin/berth completion bash) share/bash-completion/completions/berth 644
place <(bin/berth completion zsh) share/zsh/site-functions/_berth 644

version=$("$prefix/bin/berth" version)
describe() {
  local name=$1 description=$2 libraries=${3:-} number
  read -r _ number _ <<<"$version"
  mkdir -p "$prefix/lib/pkgconfig"
  cat >"$prefix/lib/pkgconfig/$name.pc" <<EOF
prefix=\${pcfiledir}/../..
Name: $name
Description: $description
Version: $number
Cflags: -I\${prefix}/include
Libs: $libraries
EOF
}
describe berth-driver "The C ABI of Berth's driver plugins"
# The library needs the private libstdc++, which the linker does not see.
describe berth "Berth's embedding API" "-L\${prefix}/lib -lberth -Wl,--allow-shlib-undefined \
-Wl,-rpath,\${prefix}/lib -Wl,-rpath,\${prefix}/lib/berth"

echo "Installed $version as $prefix/bin/berth"
