// Generates the end of docs/onnx-ops.md from the importer's table.

#include "base/generated_page.h"
#include "compiler/onnx/ops/table.h"

namespace berth::onnx_import {
namespace {

std::string DescribeOps() {
  std::map<std::string_view, std::string_view> notes = {{"If", "The condition is constant."}};
  for (const auto& [type, op] : OpImporters()) notes[type] = op.note;
  std::string text =
      absl::StrCat("\nBerth imports these ", notes.size(), " ops, in opsets ", kOldestOpset, " to ",
                   NewestOpset(), ".\n\n| Op | Notes |\n|---|---|\n");
  for (const auto& [type, note] : notes) absl::StrAppend(&text, "| `", type, "` | ", note, " |\n");
  return text;
}

}  // namespace
}  // namespace berth::onnx_import

int main() {
  const berth::GeneratedPage page = {"docs/onnx-ops.md", "compiler/onnx/ops",
                                     "//compiler/onnx:ops_page_test"};
  return page.Synchronize(berth::onnx_import::DescribeOps());
}
