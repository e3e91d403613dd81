// Keeps the end of docs/ops.md equal to the op table. As a test it compares them, and
// `tools/bazel run //kernels:op_docs_test` rewrites the page.

#include <string>

#include "absl/strings/str_join.h"
#include "base/generated_page.h"
#include "kernels/command.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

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

}  // namespace
}  // namespace berth

int main() {
  const berth::GeneratedPage page = {"docs/ops.md", "op_table.c", "//kernels:op_docs_test"};
  return page.Synchronize(berth::DescribeOps());
}
