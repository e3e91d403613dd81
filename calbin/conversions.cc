#include "calbin/conversions.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/tensor.h"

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
  for (const manifest::List& list : command.lists())
    result.lists.emplace_back(list.values().begin(), list.values().end());
  return Completed(std::move(result));
}

manifest::Tensor ToManifest(const berth_tensor& tensor) {
  manifest::Tensor result;
  result.set_type(tensor.type);
  result.mutable_dimensions()->Add(tensor.dimensions, tensor.dimensions + tensor.rank);
  return result;
}

manifest::Command ToManifest(const Command& command) {
  const Command stored = Abridged(command);
  manifest::Command result;
  result.set_op(stored.op);
  for (const berth_operand& operand : stored.operands) {
    manifest::Operand& converted = *result.add_operands();
    if (operand.space == BERTH_SPACE_NONE) continue;
    converted.set_space(operand.space);
    converted.set_location(operand.location);
    *converted.mutable_tensor() = ToManifest(operand.tensor);
  }
  result.mutable_attributes()->Add(stored.attributes.begin(), stored.attributes.end());
  for (const std::vector<int64_t>& list : stored.lists)
    result.add_lists()->mutable_values()->Add(list.begin(), list.end());
  return result;
}

std::vector<uint32_t> SectionsOf(const manifest::Parameter& parameter) {
  if (parameter.matrix_sections().empty()) return {parameter.section()};
  return {parameter.matrix_sections().begin(), parameter.matrix_sections().end()};
}

manifest::Handoff HandoffOf(const berth_operand& mailbox) {
  manifest::Handoff handoff;
  handoff.set_offset(mailbox.location);
  handoff.set_size(TensorBytes(mailbox.tensor));
  return handoff;
}

bool NeedsLinks(const manifest::Manifest& manifest) {
  for (const manifest::Program& program : manifest.programs()) {
    for (const manifest::Segment& segment : program.segments()) {
      if (segment.streams_size() - std::ranges::count_if(segment.streams(), IsEmpty) > 1)
        return true;
    }
  }
  return false;
}

std::vector<Transfer> TransfersOf(const manifest::Program& program, int segment, int chip) {
  const auto is_idle = [&](const manifest::Segment& other) { return IsEmpty(other.streams(chip)); };
  const auto own = program.segments().begin() + segment;
  std::vector<Transfer> transfers;
  if (std::all_of(program.segments().begin(), own, is_idle))
    transfers.push_back({true, true, 0, program.input_bytes()});
  for (const manifest::Handoff& box : own->streams(chip).receives())
    transfers.push_back({true, false, box.offset(), box.size()});
  for (const manifest::Handoff& box : own->streams(chip).sends())
    transfers.push_back({false, false, box.offset(), box.size()});
  if (!std::all_of(own + 1, program.segments().end(), is_idle)) return transfers;
  for (const manifest::Port& port : program.outputs()) {
    if (std::cmp_equal(port.chip(), chip))
      transfers.push_back({false, false, port.offset(), TensorBytes(FromManifest(port.tensor()))});
  }
  return transfers;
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
