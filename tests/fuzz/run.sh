#!/usr/bin/env bash
# tests/fuzz/run.sh [SECONDS [TARGET...]]
#
# Fuzzes each target for so long under AddressSanitizer and UBSan. The target "planted" is the calbin
# fuzzer on a verifier with a bug, which it must find in that time. Corpora and findings stay in the
# user's cache.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

seconds=${1:-60}
[[ $# -gt 1 ]] || set -- "$seconds" planted calbin safetensors gguf tokenizer driver_spec
shift
work=${XDG_CACHE_HOME:-$HOME/.cache}/berth/fuzz
clang=$(tools/environment fuzz)
mkdir -p "$work"

# Another compiler would make Bazel start afresh each time, so this has a folder of its own.
tools/bazel --output_base="$work/bazel" --batch build --config=fuzz --symlink_prefix="$work/" \
  --repo_env=CC="$clang/bin/x86_64-conda-linux-gnu-clang" //tests/fuzz:fuzzer //tests/fuzz:careless_fuzzer

export BERTH_DRIVER_PATH=lib/berth/drivers ASAN_OPTIONS=detect_container_overflow=0
export ASAN_SYMBOLIZER_PATH=$clang/bin/llvm-symbolizer
for target in "$@"; do
  program=fuzzer
  [[ $target != planted ]] || program=careless_fuzzer
  mkdir -p "$work/corpus/$target"
  log=$work/$target.log
  (cd "$work/bin/tests/fuzz/$program.runfiles/berth" && BERTH_FUZZ_TARGET=${target/planted/calbin} "tests/fuzz/$program" \
    -max_total_time="$seconds" -timeout=20 -malloc_limit_mb=512 -len_control=0 \
    -max_len="$([[ $target == @(calbin|planted) ]] && echo 33 || echo 8192)" \
    -artifact_prefix="$work/$target-" "$work/corpus/$target") &>"$log" && found=no || found=yes
  echo "$target: $(grep -E '^(SUMMARY|Done)' "$log" | head -1) ($log)"
  if [[ $target == planted ]]; then
    grep -q heap-buffer-overflow "$log"
  else
    [[ $found == no ]]
  fi
done
