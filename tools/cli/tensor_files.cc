#include "tools/cli/tensor_files.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/npy.h"
#include "base/status.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

// Twice a message, for 64-bit values that are narrowed.
constexpr uint64_t kMaxInputFileBytes = 128 * kMiB;

std::pair<std::string, std::string> NameAndPath(const std::string& argument) {
  return absl::StrSplit(argument, absl::MaxSplits('=', 1));
}

}  // namespace

Flag AddInputFlag(Command command, PortFiles& inputs) {
  return command.AddRepeated("--input", inputs, "An input").NamedValue().Label("PORT=FILE.npy");
}

Flag AddOutputFlag(Command command, PortFiles& outputs) {
  return command.AddRepeated("--output", outputs, "Where to write an output")
      .NamedValue()
      .Label("PORT=FILE.npy");
}

std::vector<std::string> PortNames(const PortFiles& files) {
  std::vector<std::string> names;
  for (const std::string& argument : files) names.push_back(NameAndPath(argument).first);
  return names;
}

absl::StatusOr<std::vector<HostTensor>> ReadInputs(const PortFiles& inputs) {
  std::vector<HostTensor> tensors;
  for (const std::string& argument : inputs) {
    const auto [name, path] = NameAndPath(argument);
    BERTH_ASSIGN_OR_RETURN(NpyArray array, ReadNpy(path, kMaxInputFileBytes));
    BERTH_ASSIGN_OR_RETURN(tensors.emplace_back(),
                           HostTensor::Named(name, array.type, array.shape, std::move(array.data)));
  }
  return tensors;
}

absl::Status ReportOutputs(bool json, v1::InferResponse response, const PortFiles& outputs) {
  Table table = {{"OUTPUT", "TYPE", "SHAPE", "FILE"}};
  for (v1::Tensor& tensor : *response.mutable_outputs()) {
    std::vector<std::string> paths;
    for (const std::string& argument : outputs) {
      const auto [name, path] = NameAndPath(argument);
      if (name != tensor.name()) continue;
      BERTH_RETURN_IF_ERROR(
          WriteNpy(paths.emplace_back(path),
                   {tensor.type(), {tensor.shape().begin(), tensor.shape().end()}, tensor.data()}));
    }
    table.push_back({tensor.name(), tensor.type(), absl::StrJoin(tensor.shape(), ","),
                     absl::StrJoin(paths, " ")});
    if (!paths.empty()) tensor.clear_data();
  }
  return Report(json, response, FormatTable(table));
}

}  // namespace berth::cli
