#!/usr/bin/env bash
# bundle.sh PATCHELF BINDIR OUTPUT: an installation, with the check's own programs.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=berth-hardware-check

# install.sh takes sources and built files from one folder.
mkdir "$work/files"
cp -RL abi deploy examples proto runtime simulator tools "$2"/{bin,lib,share} "$work/files"
cp -L "$1" "$work/files/patchelf"
chmod -R u+w "$work/files"
cp -L "$2"/tools/hardware_check/berth-{bandwidth,random-gguf} "$work/files/bin"
(cd "$work/files" && tools/install.sh patchelf "$work/$name" >/dev/null)
install -m 755 tools/hardware_check/check.sh "$work/$name"
tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -C "$work" --create "$name" | gzip -n >"$3"
