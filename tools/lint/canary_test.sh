#!/usr/bin/env bash
# Plants faults in a header, a template and a function, of kinds that clang-tidy finds by walking
# the syntax tree up or down. It must report each one with own_code_only.so loaded.
set -euo pipefail

cat >"$TEST_TMPDIR/planted.h" <<'END'
#include <string>
struct Name { Name(int number); };  // google-explicit-constructor
template <typename T> double Half(T value) {
  return 1.0 + value / 2;  // bugprone-integer-division
}
END
cat >"$TEST_TMPDIR/planted.cc" <<'END'
#include "planted.h"
using std::stoi;  // misc-unused-using-decls
int Count(std::string text) {  // performance-unnecessary-value-param
  int count = 0;
  count += Half(3);  // bugprone-narrowing-conversions
  if ((count = 2)) return 1;  // bugprone-assignment-in-if-condition
  if (count++ > 1 && count < 3) return 2;  // bugprone-inc-dec-in-conditions
  std::string first = text + "!";
  std::string second = std::move(first);
  return first == second;  // bugprone-use-after-move
}
END

report=$(../lint/clang-tidy --quiet --load=tools/lint/own_code_only.so --config-file=.clang-tidy \
  "$TEST_TMPDIR/planted.cc" -- -std=c++20) && exit 1
grep -no '// .*' "$TEST_TMPDIR"/planted.* | while IFS=: read -r file line check; do
  grep -q "^$file:$line:.*\[${check#// }" <<<"$report" || { echo "Not reported: $check" && exit 1; }
done
