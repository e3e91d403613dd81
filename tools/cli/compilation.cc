#include "tools/cli/compilation.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "compiler/source/gguf.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

// Empty unless every part is a whole number above 0.
std::vector<uint32_t> ParseSizes(std::string_view text, std::string_view separator) {
  std::vector<uint32_t> sizes;
  for (const std::string_view part : absl::StrSplit(text, separator)) {
    if (!absl::SimpleAtoi(part, &sizes.emplace_back()) || sizes.back() == 0) return {};
  }
  return sizes;
}

void AddShapeFlags(Command command, CompileOptions& options) {
  const auto store_shape = [&options](const std::string& input, std::string_view text) {
    const std::vector<uint32_t> sizes = ParseSizes(text, "x");
    return !sizes.empty() && options.shapes.try_emplace(input, sizes).first->second == sizes;
  };
  command
      .AddPairs("--shape", store_shape, "expected one shape for each input, such as x=1x3x224x224",
                "The shape of an ONNX model's input")
      .Label("INPUT=1x3x224x224");
  const auto store_range = [&options](const std::string& dimension, std::string_view text) {
    const std::vector<uint32_t> ends = ParseSizes(text, "..");
    if (ends.empty() || ends.size() > 2 || ends[0] > ends.back()) return false;
    const DimensionRange& range =
        options.ranges.try_emplace(dimension, ends[0], ends.back()).first->second;
    return range.least == ends[0] && range.most == ends.back();
  };
  command
      .AddPairs("--range", store_range,
                "expected one range for each dimension, such as length=1..512",
                "The sizes that a named dimension of an ONNX model may have")
      .Label("DIMENSION=1..512");
}

}  // namespace

void AddRevisionFlag(Command command, std::string& revision) {
  command
      .Add("--revision", revision,
           "The branch, tag or commit of a model on the hub (default: main)")
      .Label("REV");
}

void AddCompileFlags(Command command, CompileOptions& options) {
  command
      .Add("--weights", options.weights,
           "How to store a source's weights (default: a GGUF file's own, q8 for a decoder that "
           "generates, else f32)")
      .OneOf({"f32", "f16", "bf16", "q8", "q4"});
  command
      .Add("--kv", options.kv,
           "How to store keys and values. q8 takes half the room (default: f16)")
      .OneOf({"f16", "q8"});
  command
      .Add("--context", options.context_length,
           "The most tokens in a sequence (default: the model's, up to 8192)")
      .Between(2, UINT32_MAX);
  AddRevisionFlag(command, options.revision);
  AddShapeFlags(command, options);
}

Flag AddBatchFlag(Command command, CompileOptions& options) {
  return command
      .AddList("--batch", options.batches,
               "The batch sizes of the model's programs (default: 1,4,8,16)")
      .Between(1, kMaxDecodeBatch);
}

void AddPartitionFlags(Command command, CompileOptions& options) {
  command.Add("--chips", options.chips, "How many chips to split the model over")
      .Between(1, 64)
      .ShowDefault();
  command.Add("--parallel", options.parallel, "How to split the model")
      .OneOf(std::vector<std::string>(kPartitionNames.begin(), kPartitionNames.end()))
      .ShowDefault();
}

bool IsCompiled(const std::string& source) {
  return Exists(source) && !IsFolder(source) && !Gguf::HasMagic(source) &&
         !source.ends_with(".onnx");
}

absl::StatusOr<std::filesystem::path> CalbinFor(const std::string& source, CompileOptions options) {
  if (IsCompiled(source)) return source;
  options.progress = NewProgressBar();
  options.warn = PrintWarning;
  return CompileCached(source, options);
}

}  // namespace berth::cli
