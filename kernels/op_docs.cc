// Keeps the end of docs/ops.md equal to the op table. As a test it compares them, and
// `tools/bazel run //kernels:op_docs_test` rewrites the page.

#include <iostream>
#include <string>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/command.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr std::string_view kMarker = "<!-- The rest is generated from op_table.c. -->\n";

std::string KindOf(berth_role role, uint32_t op) {
  const std::string types =
      absl::StrJoin(KernelTypesOf(op), ", ",
                    [](std::string* out, uint32_t type) { *out += FindElementType(type)->name; });
  switch (role) {
    case BERTH_ROLE_INDICES:
      return "i32";
    case BERTH_ROLE_RESULT:
      return "f32 result";
    case BERTH_ROLE_VECTOR:
      return "f32 parameter";
    case BERTH_ROLE_WEIGHTS:
      return "parameter: " + types;
    case BERTH_ROLE_KV:
      return "KV: " + types;
    default:
      return "f32";
  }
}

std::string DescribeOps() {
  std::string text;
  for (uint32_t id = 1; const berth_op_signature* op = berth_find_op(id); ++id) {
    absl::StrAppend(&text, "\n## `", op->name, "` (", id, ")\n\n", op->meaning,
                    "\n\n| Operand | Kind | Shape |\n|---|---|---|\n");
    for (const berth_operand_signature& operand : OperandsOf(*op).subspan(1)) {
      absl::StrAppend(&text, "| `", operand.name, "` | ", KindOf(operand.role, id),
                      operand.optional ? ", optional" : "", " | `", operand.shape, "` |\n");
    }
    if (AttributesOf(*op).empty()) continue;
    const auto name = [](std::string* out, const auto& attribute) {
      absl::StrAppend(out, "`", attribute.name, "`");
    };
    absl::StrAppend(&text, "\nAttributes: ", absl::StrJoin(AttributesOf(*op), ", ", name), ".\n");
  }
  return text;
}

absl::Status Synchronize() {
  const auto checkout = EnvironmentVariable("BUILD_WORKSPACE_DIRECTORY");
  const std::string path = checkout.value_or(".") + "/docs/ops.md";
  BERTH_ASSIGN_OR_RETURN(const std::string page, ReadFile(path, 1 << 20));
  const std::string wanted =
      absl::StrCat(page.substr(0, page.find(kMarker)), kMarker, DescribeOps());
  if (checkout) return WriteFile(path, wanted);
  if (page == wanted) return absl::OkStatus();
  return Invalid("docs/ops.md is out of date. Run `tools/bazel run //kernels:op_docs_test`.");
}

}  // namespace
}  // namespace berth

int main() {
  const absl::Status status = berth::Synchronize();
  std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
