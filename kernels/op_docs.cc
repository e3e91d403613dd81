// Keeps the end of docs/ops.md equal to the op table. As a test it compares them, and
// `tools/bazel run //kernels:op_docs_test` rewrites the page.

#include <string>

#include "absl/strings/str_join.h"
#include "base/generated_page.h"
#include "kernels/command.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

std::string NamesOf(uint32_t types) {
  std::vector<std::string_view> names;
  for (const ElementType& type : ElementTypes()) {
    if ((types & BERTH_TYPE_BIT(type.id)) != 0) names.push_back(type.name);
  }
  return absl::StrJoin(names, ", ");
}

std::string KindOf(const berth_operand_signature& operand) {
  std::string types = NamesOf(TypesOf(operand));
  switch (operand.role) {
    case BERTH_ROLE_RESULT:
      return types + " result";
    case BERTH_ROLE_VECTOR:
      return types + " parameter";
    case BERTH_ROLE_WEIGHTS:
      return "parameter: " + types;
    case BERTH_ROLE_KV:
      return "KV: " + types;
    case BERTH_ROLE_ARRAY:
      return types + " array";
    default:
      return types;
  }
}

std::string DescribeOp(uint32_t id, const berth_op_signature& op) {
  std::string text = absl::StrCat("\n## `", op.name, "` (", id, ")\n\n", op.meaning,
                                  "\n\n| Operand | Kind | Shape |\n|---|---|---|\n");
  for (const berth_operand_signature& operand : OperandsOf(op).subspan(1)) {
    absl::StrAppend(&text, "| `", operand.name, "` | ", KindOf(operand),
                    operand.optional ? ", optional" : "", " | `", operand.shape, "` |\n");
  }
  const auto attribute = [](std::string* out, const berth_attribute_signature& one) {
    absl::StrAppend(out, "`", one.name, "`");
    if (one.has_default) absl::StrAppend(out, " (", DescribeAttribute(one, one.default_value), ")");
  };
  const auto list = [](std::string* out, const berth_list_signature& one) {
    absl::StrAppend(out, "`", one.name, "`");
    if (one.length > 0) absl::StrAppend(out, " (", one.length, " numbers)");
  };
  if (!AttributesOf(op).empty())
    absl::StrAppend(&text, "\nAttributes: ", absl::StrJoin(AttributesOf(op), ", ", attribute),
                    ".\n");
  if (!ListsOf(op).empty())
    absl::StrAppend(&text, "\nLists: ", absl::StrJoin(ListsOf(op), ", ", list), ".\n");
  return text;
}

std::string DescribeOps() {
  std::string text;
  for (uint32_t id = 1; const berth_op_signature* op = berth_find_op(id); ++id)
    text += DescribeOp(id, *op);
  text +=
      "\n## Functions\n\nThese are for `elementwise` and `convolution`. A comparison gives an i32 "
      "that is 0 or 1.\n\n| Function | Operands | Types | Result |\n|---|---|---|---|\n";
  for (uint32_t id = 0; const berth_function_signature* function = berth_find_function(id); ++id) {
    absl::StrAppend(&text, "| `", function->name, "` (", id, ") | ", function->arity, " | ",
                    NamesOf(function->types), " | ",
                    function->meaning != nullptr ? function->meaning : "as in C", " |\n");
  }
  return text;
}

}  // namespace
}  // namespace berth

int main() {
  const berth::GeneratedPage page = {"docs/ops.md", "op_table.c", "//kernels:op_docs_test"};
  return page.Synchronize(berth::DescribeOps());
}
