#include "calbin/conversions.h"

#include <algorithm>

#include "base/status.h"

namespace berth {

berth_tensor FromManifest(const manifest::Tensor& tensor) {
  berth_tensor result = {.type = tensor.type(),
                         .rank = static_cast<uint32_t>(tensor.dimensions_size())};
  std::copy_n(tensor.dimensions().begin(), std::min(tensor.dimensions_size(), BERTH_MAX_RANK),
              result.dimensions);
  return result;
}

Command FromManifest(const manifest::Command& command) {
  Command result = {.op = command.op(),
                    .attributes = {command.attributes().begin(), command.attributes().end()}};
  result.operands.reserve(command.operands_size());
  for (const manifest::Operand& operand : command.operands()) {
    berth_operand& converted = result.operands.emplace_back();
    if (operand.space() == BERTH_SPACE_NONE) continue;
    converted = {.space = operand.space(),
                 .location = operand.location(),
                 .tensor = FromManifest(operand.tensor())};
  }
  return result;
}

manifest::Tensor ToManifest(const berth_tensor& tensor) {
  manifest::Tensor result;
  result.set_type(tensor.type);
  result.mutable_dimensions()->Add(tensor.dimensions, tensor.dimensions + tensor.rank);
  return result;
}

manifest::Command ToManifest(const Command& command) {
  manifest::Command result;
  result.set_op(command.op);
  for (const berth_operand& operand : command.operands) {
    manifest::Operand& converted = *result.add_operands();
    if (operand.space == BERTH_SPACE_NONE) continue;
    converted.set_space(operand.space);
    converted.set_location(operand.location);
    *converted.mutable_tensor() = ToManifest(operand.tensor);
  }
  result.mutable_attributes()->Add(command.attributes.begin(), command.attributes.end());
  return result;
}

RegionSizes RegionSizesOf(const manifest::Program& program, const manifest::Chip& chip) {
  return {.workspace = chip.reservations().workspace_bytes(),
          .input = program.input_bytes(),
          .output = program.output_bytes()};
}

absl::Status ParseKnownFields(std::string_view bytes, google::protobuf::Message& message) {
  if (!message.ParseFromString(bytes)) return Invalid("it cannot be parsed");
  const size_t size = message.ByteSizeLong();
  message.DiscardUnknownFields();
  if (message.ByteSizeLong() != size) {
    return Unimplemented(
        "it uses features of a newer Berth. Upgrade Berth, or compile the model again with this "
        "version.");
  }
  return absl::OkStatus();
}

}  // namespace berth
