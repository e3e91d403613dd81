#!/usr/bin/env bash
# check.sh [--small] [--filter CASES] [SPEC...]
#
# For each driver spec (default: cuda and vulkan), runs the conformance suite and a benchmark, and
# prints the decode rate beside the limit that the card's memory sets. It needs 9 GB in TMPDIR.
# --small uses a tiny model, which only shows that the check works.
set -euo pipefail

PATH=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/bin:$PATH
# Layers, width and feed-forward width. These make 4.2 GB at 8 bits.
shape=(36 2560 11776)
prompt=512
copied=1GiB
cases=()
while [[ ${1:-} == --* ]]; do
  case $1 in
    --small) shape=(1 512 512) prompt=16 copied=16MiB ;;
    --filter) cases=(--filter "${2:?--filter needs a pattern}") && shift ;;
    *) echo "usage: check.sh [--small] [--filter CASES] [SPEC...]" >&2 && exit 2 ;;
  esac
  shift
done
[[ $# -gt 0 ]] || set -- cuda vulkan

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
number() { sed -n "s/.*\"$1\": *\([0-9.e+]*\).*/\1/p"; }

checked=0
failed=0
for spec in "$@"; do
  echo "== $spec"
  bandwidth=$(berth-bandwidth "$spec" "$copied") || {
    # A driver that this machine lacks is no failure.
    [[ $? == 3 ]] || failed=1
    continue
  }
  checked=1
  berth conformance --driver "$spec" "${cases[@]}" || failed=1
  if [[ ! -f $work/model.calbin ]]; then
    berth-random-gguf "${shape[@]}" "$work/model.gguf"
    berth compile "$work/model.gguf" -o "$work/model.calbin" --batch 1 >/dev/null
    rm "$work/model.gguf"
  fi
  bytes=$(berth inspect "$work/model.calbin" --json | number parameter_bytes)
  result=$(berth bench "$work/model.calbin" --driver "$spec" --prompt-tokens $prompt --rounds 3 --json) || {
    failed=1
    continue
  }
  echo "$result"
  awk -v bytes="$bytes" -v bandwidth="$bandwidth" -v decode="$(number decode_tokens_per_s <<<"$result")" \
    -v prefill="$(number prefill_tokens_per_s <<<"$result")" 'BEGIN {
      printf "Memory: %.1f GB/s. A model of %.2f GB: prefill %.0f tokens/s, decode %.1f, which is %.0f%% of its limit.\n",
        bandwidth / 1e9, bytes / 1e9, prefill, decode, 100 * decode * bytes / bandwidth
    }'
done
[[ $checked == 1 && $failed == 0 ]]
