#!/usr/bin/env bash
# Installs what these tests need of the system, as root on Debian. With --check, it only prints
# what is lacking, if anything.
set -euo pipefail

debian=${XDG_CACHE_HOME:-$HOME/.cache}/berth/debian
containerd=${debian%/*}/containerd

lack() {
  if [[ $EUID != 0 ]]; then
    echo "root"
  elif ! unshare --net --mount --pid --fork true 2>/dev/null; then
    echo "the right to make namespaces"
  elif ! type "$containerd/containerd" runc ip /usr/lib/cni/ptp &>/dev/null ||
    [[ ! -d $debian || ! -f /usr/share/vulkan/icd.d/radeon_icd.x86_64.json ]]; then
    echo "the packages that tests/root/prepare.sh installs"
  fi
}

# Debian 12's containerd ignores CDI. This unpacks Debian 13's, and leaves the system's sources alone.
unpack_containerd() {
  local work mirror
  work=$(mktemp -d)
  mkdir -p "$work/lists/partial" "${containerd%/*}"
  # shellcheck disable=SC2016 # The variable is apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/list"
  local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/list" -o Dir::Etc::sourceparts=-
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download containerd && dpkg -x containerd_*.deb .)
  rm -rf "$containerd"
  mv "$work/usr/bin" "$containerd"
  rm -r "$work"
}

lacking=$(lack)
if [[ ${1:-} == --check ]]; then
  echo "$lacking"
elif [[ $lacking == "the packages"* ]]; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends \
    runc containernetworking-plugins iproute2 debootstrap debian-archive-keyring mesa-vulkan-drivers >/dev/null
  [[ -x $containerd/containerd ]] || unpack_containerd
  if [[ ! -d $debian ]]; then
    rm -rf "$debian.part"
    mkdir -p "$debian.part"
    debootstrap --variant=minbase bookworm "$debian.part" >/dev/null
    mv "$debian.part" "$debian"
  fi
fi
