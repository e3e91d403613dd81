#!/usr/bin/env bash
# Installs what these tests need of the system, as root on Debian. With --check, it only prints
# what is lacking, if anything.
set -euo pipefail

debian=${XDG_CACHE_HOME:-$HOME/.cache}/berth/debian

lack() {
  if [[ $EUID != 0 ]]; then
    echo "root"
  elif ! unshare --net --mount --pid --fork true 2>/dev/null; then
    echo "the right to make namespaces"
  elif ! type containerd runc ip /usr/lib/cni/ptp &>/dev/null || [[ ! -d $debian ]]; then
    echo "the packages that tests/root/prepare.sh installs"
  fi
}

lacking=$(lack)
if [[ ${1:-} == --check ]]; then
  echo "$lacking"
elif [[ $lacking == "the packages"* ]]; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends \
    containerd runc containernetworking-plugins iproute2 debootstrap >/dev/null
  if [[ ! -d $debian ]]; then
    rm -rf "$debian.part"
    mkdir -p "$debian.part"
    debootstrap --variant=minbase bookworm "$debian.part" >/dev/null
    mv "$debian.part" "$debian"
  fi
fi
