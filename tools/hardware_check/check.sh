#!/usr/bin/env bash
# check.sh [--part PART]... [--report FILE] [--small] [--filter CASES] [SPEC...]
#
# Checks and times each driver spec (default: cuda and vulkan), and adds all that it prints to the
# report (default: berth-report.txt). Each part is given up after 9.5 minutes. They are:
#
#   core, ops        the two profiles of the conformance suite, or only the CASES
#   exactness        decode against prefill, bit for bit, and a soak test with batches and faults
#   fault            a real illegal address in the middle of a sampled stream
#   speed8, speed4   1, 5 and 16 sequences at that many bits, beside the API's own copy
#
# It needs 9 GB in TMPDIR. --small uses a tiny model, which only shows that the check works.
set -euo pipefail

PATH=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/bin:$PATH
number() { sed -n "s/.*\"$1\": *\([0-9.e+]*\).*/\1/p"; }
tokens() { sed -n 's/.*"tokens": *\[\([0-9, ]*\)\].*/\1/p' | tr -d ' '; }

# model LAYERS WIDTH FFN_WIDTH BITS
model() {
  berth-random-gguf "$@" "$work/model.gguf"
  berth compile "$work/model.gguf" -o "$work/model.calbin" >/dev/null
  rm "$work/model.gguf"
}

serve() {
  address=unix:$work/socket
  berth serve --driver "$spec" --listen "$address" --model-root "$work" --allow-faults \
    --reset-budget 1000 2>"$work/log" >&2 &
  trap 'kill $!; wait' EXIT
  until client health >/dev/null 2>&1; do kill -0 $! && sleep 0.2 || return 1; done
  client load model "$work/model.calbin" --chips "${spec%%:*}0-0" --kv-tokens 4096 >/dev/null
}
client() { berth "$@" --address "$address"; }

part_core() { berth conformance --driver "$spec" --profile core ${cases:+--filter "$cases"}; }
part_ops() { berth conformance --driver "$spec" --profile ops ${cases:+--filter "$cases"}; }

part_exactness() {
  local run=(berth run "$work/model.calbin" --driver "$spec" --ignore-eos --json) bits text next
  text=$(seq -s, "$((prompt / 2))")
  for bits in 8 4; do
    # shellcheck disable=SC2086 # It is three numbers.
    model $small_shape $bits
    next=$("${run[@]}" --tokens "$text" --max-tokens 4 --logits "$work/decode.npy" | tokens)
    "${run[@]}" --tokens "$text,${next%,*}" --max-tokens 1 --logits "$work/prefill.npy" >/dev/null
    cmp <(tail -c $((4 * 32768)) "$work/decode.npy") <(tail -c $((4 * 32768)) "$work/prefill.npy")
    echo "At $bits bits, decode gives the very logits of prefill."
  done
  serve
  client bench --model model --duration "$soak" --sequences 6 --prompt-tokens "$prompt" --new-tokens "$new"
}

part_fault() {
  local ask=(generate model --tokens "1,2,3" --max-tokens 12 --temperature 1 --seed 1 --ignore-eos --json) expected
  # shellcheck disable=SC2086 # It is three numbers.
  model $small_shape 8
  serve
  expected=$(client "${ask[@]}" | tokens)
  client fault "${spec%%:*}0-0" illegal-address --after-jobs 5
  [[ -n $expected && $(client "${ask[@]}" | tokens) == "$expected" ]]
  client events | grep -E 'chip_reset '
  client health
  echo "The stream went on with the same tokens."
}

speed() {
  local bytes count result
  # shellcheck disable=SC2086 # It is three numbers.
  model $shape "$1"
  bytes=$(berth inspect "$work/model.calbin" --json | number parameter_bytes)
  for count in 1 5 16; do
    result=$(berth bench "$work/model.calbin" --driver "$spec" --sequences $count \
      --prompt-tokens "$prompt" --new-tokens "$new" --json)
    awk -v bytes="$bytes" -v bandwidth="$bandwidth" -v count=$count \
      -v decode="$(number decode_tokens_per_s <<<"$result")" \
      -v prefill="$(number prefill_tokens_per_s <<<"$result")" 'BEGIN {
        printf "%.2f GB, %2d at once: prefill %.0f tokens/s, decode %.1f, which reads at %.0f%% of the copy rate\n",
          bytes / 1e9, count, prefill, decode, 100 * decode / count * bytes / bandwidth
      }'
  done
}
part_speed8() { speed 8; }
part_speed4() { speed 4; }

# A part has a process of its own, so that it can be given up.
if [[ ${1:-} == --inside ]]; then
  "part_$2"
  exit
fi

all_parts=(core ops exactness fault speed8 speed4)
parts=()
report=berth-report.txt
copied=1GiB
# The shapes are layers, width and feed-forward width. The first makes 4.2 GB at 8 bits.
export shape="36 2560 11776" small_shape="2 2560 11776" prompt=512 new=64 soak=60 cases="" spec work bandwidth
usage() { sed -n '2,/^set/s/^# \?//p' "${BASH_SOURCE[0]}" >&2 && exit 2; }
while [[ ${1:-} == --* ]]; do
  case $1 in
    --small) shape="1 512 512" small_shape=$shape prompt=8 new=2 soak=2 copied=16MiB ;;
    --filter) cases=${2:?--filter needs a pattern} && shift ;;
    --report) report=${2:?--report needs a file} && shift ;;
    --part) [[ " ${all_parts[*]} " == *" ${2:-} "* ]] || usage; parts+=("$2") && shift ;;
    *) usage ;;
  esac
  shift
done
[[ $# -gt 0 ]] || set -- cuda vulkan
[[ ${#parts[@]} -gt 0 ]] || parts=("${all_parts[@]}")

check() {
  local checked=0 failed=0 part began outcome
  echo "$(berth version), $(date -u +%F), $(uname -srm)"
  for spec in "$@"; do
    echo "== $spec"
    bandwidth=$(berth-bandwidth "$spec" "$copied") || {
      # A driver that this machine lacks is no failure.
      [[ $? == 3 ]] || failed=1
      continue
    }
    checked=1
    awk -v rate="$bandwidth" 'BEGIN { printf "Its own copy reads and writes %.1f GB/s.\n", rate / 1e9 }'
    for part in "${parts[@]}"; do
      work=$(mktemp -d) began=$SECONDS outcome=passed
      timeout 570 "${BASH_SOURCE[0]}" --inside "$part" </dev/null || outcome=FAILED
      [[ $outcome == passed ]] || failed=1
      [[ $outcome == passed || ! -f $work/log ]] || tail -n 20 "$work/log"
      rm -rf "$work"
      echo "-- $part: $outcome in $((SECONDS - began)) s"
    done
  done
  [[ $checked == 1 && $failed == 0 ]]
}
check "$@" 2>&1 | tee -a "$report"
