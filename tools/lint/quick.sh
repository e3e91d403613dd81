#!/usr/bin/env bash
# tools/lint/quick.sh --check|--fix FILE...
#
# Runs the formatters and the quick linters, from the repository's root, each on the files of its
# language. --fix rewrites what it can.
set -euo pipefail

case $1 in
  --fix) clang_format=(-i) buildifier=fix ruff=() ;;
  --check) clang_format=(--dry-run --Werror) buildifier=check ruff=(--check) ;;
  *) echo "usage: $0 --check|--fix FILE..." >&2 && exit 2 ;;
esac
# A frozen release is kept as it was.
files=$(printf '%s\n' "${@:2}" | sed -E '\|^tests/release/[0-9a-f]{7}/|d')
lint=$(tools/environment lint)/bin
failed=0

# each PATTERN PROGRAM ARGUMENT...
each() { { grep -E "$1" <<<"$files" || true; } | xargs -r -d'\n' "$lint/$2" "${@:3}" || failed=1; }

each '\.(c|cc|h|inc|cu|comp|metal|proto)$' clang-format "${clang_format[@]}"
# With no repository to load them from, the rules here are Bazel's native ones.
each '(\.bazel|\.bzl|^WORKSPACE)$' buildifier -mode="$buildifier" -lint=warn \
  -warnings=-native-cc-binary,-native-cc-info,-native-cc-library,-native-cc-test,-native-sh-binary,-native-sh-test
each '\.sh$|^\.ci/run$|^tools/(bazel|check|environment|toolchain/cc)$' shellcheck
each '\.py$' ruff format --quiet "${ruff[@]}"
each '\.py$' ruff check --quiet
exit $failed
