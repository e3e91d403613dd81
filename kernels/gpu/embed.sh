#!/usr/bin/env bash
# embed.sh FUNCTION FILE...: prints the C++ of one of the functions in embedded.h.
set -euo pipefail

function=$1
shift
echo '#include "kernels/gpu/embedded.h"'
for file in "$@"; do
  symbol=berth_$(basename "$file" | tr -c '[:alnum:]\n' _)
  cat <<EOF
asm(".text\n.balign 16\n$symbol: .incbin \"$file\"\n.byte 0\n.balign 16");
extern "C" __attribute__((visibility("hidden"))) const char ${symbol}[] asm("$symbol");
EOF
done
echo "std::string_view berth::gpu::$function(std::string_view name) {"
for file in "$@"; do
  name=$(basename "$file")
  echo "  if (name == \"$name\") return {berth_$(tr -c '[:alnum:]\n' _ <<<"$name"), $(wc -c <"$file")};"
done
echo '  return {};'
echo '}'
