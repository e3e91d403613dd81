#!/usr/bin/env bash
# Runs a command in namespaces of its own, where kubelet can change nothing of the host's and
# reach no network. All that it started ends with it, and after 15 minutes at the latest.
set -euo pipefail

if [[ $$ != 1 ]]; then
  exec unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
    --propagation private "$0" "$@"
fi

own=$(mktemp -d "$TEST_TMPDIR/node.XXXXXX")
cover() {
  local file
  file=$(mktemp -p "$own")
  chmod 644 "$file"
  echo "$2" >"$file"
  mount --bind "$file" "$1"
}

ip link set lo up
# The address of the API server's Service.
ip address add 10.96.0.1/32 dev lo
hostname testnode
cover /etc/hosts "127.0.0.1 localhost testnode"
cover /etc/resolv.conf ""
for folder in lib log; do
  mkdir "$own/$folder"
  mount --bind "$own/$folder" "/var/$folder"
done
mount -t tmpfs tmpfs /run
mount --bind /dev/null /dev/kmsg

# The network's settings are this namespace's own. The others are the host's, and kubelet wants
# these values in them.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  cover "/proc/sys/${setting%=*}" "${setting#*=}"
done
# Without `bind`, this would change the host's file systems.
findmnt --raw --noheadings --submounts --output TARGET /sys/fs/cgroup |
  xargs -n1 mount -o remount,bind,ro

export BERTH_TEST_IS_ISOLATED=1 PATH=${XDG_CACHE_HOME:-$HOME/.cache}/berth/containerd:$PATH
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
# This shell stays, to reap the container runtime's orphans.
timeout 15m "$@" &
wait $!
