#!/usr/bin/env bash
# tools/bazel run //:package -- FOLDER
#
# Writes a relocatable tarball and a container image. The same build gives the same bytes.
set -euo pipefail

if [[ $# != 2 || -z $2 ]]; then
  echo "usage: tools/bazel run //:package -- FOLDER" >&2
  exit 2
fi
output=$(cd "${BUILD_WORKING_DIRECTORY:-.}" && mkdir -p "$2" && readlink -f "$2")
work=$(mktemp -d "$output/.berth-package.XXXXXX")
trap 'rm -rf "$work"' EXIT
umask 022

read -r _ version _ < <(bin/berth version)
toolchain=$("$1" --print-rpath bin/berth | cut -d: -f1)/..
root=$work/root
tools/install.sh "$1" "$root/opt/berth" >/dev/null

archive() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --create "$@"; }
digest() { sha256sum <"$1" | cut -d' ' -f1; }

tarball=berth-$version-linux-x86_64.tar.gz
archive -C "$root/opt" --transform "s/^berth/berth-$version/" berth | gzip -n >"$work/$tarball"

# The image has no distribution: only the C library that Berth was linked against, authorities and
# the Vulkan loader.
mkdir -p "$root"/{lib64,etc/ssl/certs,tmp}
chmod 1777 "$root/tmp"
for name in ld-linux-x86-64.so.2 lib{c,m}.so.6 lib{dl,resolv,nss_dns,nss_files}.so.2 libpthread.so.0 librt.so.1; do
  command -p install -m 755 "$toolchain/x86_64-conda-linux-gnu/sysroot/lib64/$name" "$root/lib64/$name"
done
command -p install -m 644 "$toolchain/ssl/cacert.pem" "$root/etc/ssl/certs/ca-certificates.crt"
echo "hosts: files dns" >"$root/etc/nsswitch.conf"
command -p install -m 755 "$(cat ../shaders/prefix)/lib/libvulkan.so.1" "$root/lib64"
# NVIDIA's container toolkit adds the libraries that it mounts to this cache, but only if there is one.
: >"$root/etc/ld.so.conf"
"$toolchain/x86_64-conda-linux-gnu/sysroot/sbin/ldconfig" -X -r "$root"

layout=$work/layout
mkdir -p "$layout/blobs/sha256"
# Moves a file into the layout, and prints the members of its descriptor.
store() {
  local hash
  hash=$(digest "$1")
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d' \
    "$2" "$hash" "$(stat -c %s "$1")"
  mv "$1" "$layout/blobs/sha256/$hash"
}

archive -C "$root" -f "$work/layer" etc lib64 opt tmp
cat >"$work/config" <<EOF
{"architecture":"amd64","os":"linux",
 "config":{"Entrypoint":["/opt/berth/bin/berth"],"Env":["PATH=/opt/berth/bin","HOME=/tmp"]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$work/layer")"]}}
EOF
gzip -n "$work/layer"
image=localhost/berth:$version
# For `docker load`.
cat >"$layout/manifest.json" <<EOF
[{"Config":"blobs/sha256/$(digest "$work/config")","RepoTags":["$image"],
  "Layers":["blobs/sha256/$(digest "$work/layer.gz")"]}]
EOF
cat >"$work/manifest" <<EOF
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json",
 "config":{$(store "$work/config" config.v1+json)},
 "layers":[{$(store "$work/layer.gz" layer.v1.tar+gzip)}]}
EOF
cat >"$layout/index.json" <<EOF
{"schemaVersion":2,"manifests":[{$(store "$work/manifest" manifest.v1+json),
 "annotations":{"io.containerd.image.name":"$image","org.opencontainers.image.ref.name":"$version"}}]}
EOF
echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
archive -C "$layout" -f "$work/berth-$version-image.tar" blobs index.json manifest.json oci-layout

for file in "$tarball" "berth-$version-image.tar"; do
  mv -f "$work/$file" "$output/$file"
  echo "$output/$file"
done
