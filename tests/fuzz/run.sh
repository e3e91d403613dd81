#!/usr/bin/env bash
# tests/fuzz/run.sh [SECONDS [TARGET...]]
#
# Fuzzes each target for so long under AddressSanitizer and UBSan. The target "planted" is the calbin
# fuzzer on a verifier with a bug, which it must find in that time. Corpora and findings stay in the
# user's cache.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

seconds=${1:-60}
[[ $# -gt 1 ]] || set -- "$seconds" planted calbin onnx safetensors gguf tokenizer template schema driver_spec
shift
work=${XDG_CACHE_HOME:-$HOME/.cache}/berth/fuzz
clang=$(tools/environment build)
mkdir -p "$work"

tools/bazel build --config=fuzz --symlink_prefix="$work/" //tests/fuzz:fuzzer //tests/fuzz:careless_fuzzer

export BERTH_DRIVER_PATH=lib/berth/drivers ASAN_OPTIONS=detect_container_overflow=0
export ASAN_SYMBOLIZER_PATH=$clang/bin/llvm-symbolizer UBSAN_OPTIONS=print_stacktrace=1

# fuzz PROGRAM ARGUMENT...
fuzz() (
  cd "$work/bin/tests/fuzz/$1.runfiles/berth"
  BERTH_FUZZ_TARGET=${target/planted/calbin} "tests/fuzz/$1" -timeout=20 -malloc_limit_mb=512 "${@:2}"
)

failed=0
for target in "$@"; do
  program=fuzzer length=8192 found=$work/$target.found log=$work/$target.log
  [[ $target != planted ]] || program=careless_fuzzer
  [[ $target != @(calbin|planted) ]] || length=33
  mkdir -p "$work/corpus/$target"
  rm -f "$found"
  fuzz $program -max_total_time="$seconds" -max_len=$length -exact_artifact_path="$found" \
    "$work/corpus/$target" &>"$log" || [[ $target == planted ]] || failed=1
  echo "$target: $(grep -E '^(SUMMARY|Done)' "$log" | head -1) ($log)"
  # What it has found must be harmless with the true verifier.
  if [[ $target == planted ]] && ! { [[ -f $found ]] && fuzz fuzzer "$found" &>/dev/null; }; then
    echo "The planted bug was not found."
    failed=1
  fi
done
exit $failed
