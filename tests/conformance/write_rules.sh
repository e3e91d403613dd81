#!/usr/bin/env bash
# write_rules.sh GUIDE: prints a C++ header with the numbered rules of the driver guide.
set -euo pipefail
cat <<EOF
#pragma once
#include <array>
#include <string_view>
namespace berth::conformance {
struct Rule { std::string_view number; std::string_view text; };
inline constexpr auto kRules = std::to_array<Rule>({
$(sed -nE 's/^\| ([A-Z][0-9]+) \| (.*) \|$/{"\1", R"rule(\2)rule"},/p' "$1")
});
}  // namespace berth::conformance
EOF
