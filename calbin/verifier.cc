#include "calbin/verifier.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "calbin/header.h"
#include "calbin/ports.h"
#include "calbin/state_groups.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

absl::Status CheckCount(std::string_view what, uint64_t count, uint64_t fewest, uint64_t most) {
  if (count >= fewest && count <= most) return absl::OkStatus();
  return Invalid("it has ", count, " ", what, ", and must have ", fewest, " to ", most);
}

class Verifier {
 public:
  explicit Verifier(const manifest::Manifest& manifest)
      : manifest_(manifest), used_sections_(manifest.sections_size()) {}

  absl::Status Verify(uint64_t manifest_offset) {
    BERTH_RETURN_IF_ERROR(CheckSections(manifest_offset));
    BERTH_RETURN_IF_ERROR(CheckCount("chips", manifest_.chips_size(), 1, kMaxChips));
    BERTH_RETURN_IF_ERROR(CheckCount("programs", manifest_.programs_size(), 1, kMaxPrograms));
    BERTH_RETURN_IF_ERROR(CheckCount("golden steps", manifest_.golden_size(), 1, kMaxGoldenSteps));
    for (int i = 0; i < manifest_.chips_size(); ++i) {
      BERTH_RETURN_IF_ERROR(Annotate(CheckChip(manifest_.chips(i)), absl::StrCat("chip ", i)));
    }
    if (manifest_.has_helper())
      BERTH_RETURN_IF_ERROR(Annotate(CheckChip(manifest_.helper()), "helper"));
    std::set<std::string_view> names;
    for (const manifest::Program& program : manifest_.programs()) {
      const std::string label = "program " + Quoted(program.name());
      if (!names.insert(program.name()).second) return Invalid(label, " is defined twice");
      BERTH_RETURN_IF_ERROR(Annotate(CheckProgram(program), label));
    }
    for (const manifest::Program& program : manifest_.programs()) {
      if (!program.has_batch()) continue;
      BERTH_RETURN_IF_ERROR(Annotate(CheckBatch(program), "program " + Quoted(program.name())));
    }
    for (const manifest::GoldenStep& step : manifest_.golden()) {
      BERTH_RETURN_IF_ERROR(Annotate(CheckGolden(step), "golden"));
    }
    BERTH_RETURN_IF_ERROR(CheckCount("steps of a long golden", manifest_.long_golden_size(), 0,
                                     manifest_.has_decoder() ? kMaxGoldenSteps : 0));
    for (const manifest::GoldenStep& step : manifest_.long_golden())
      BERTH_RETURN_IF_ERROR(Annotate(CheckGolden(step), "long golden"));
    if (manifest_.has_decoder()) BERTH_RETURN_IF_ERROR(Annotate(CheckDecoder(), "decoder"));
    if (manifest_.has_text_section()) {
      BERTH_RETURN_IF_ERROR(UseSection(manifest_.text_section(), 0, kMaxBlobBytes));
    }
    if (manifest_.has_task_section())
      BERTH_RETURN_IF_ERROR(UseSection(manifest_.task_section(), 1, kMaxBlobBytes));
    // A load reads what is referred to, and must thereby check every byte.
    if (std::ranges::count(used_sections_, false) > 0) return Invalid("a section is not used");
    return absl::OkStatus();
  }

 private:
  absl::Status CheckSections(uint64_t manifest_offset) const {
    uint64_t offset = NextSectionOffset(sizeof(CalbinHeader));
    for (const manifest::Section& section : manifest_.sections()) {
      if (section.offset() != offset || !FitsWithin(offset, section.size(), manifest_offset)) {
        return Invalid("section ", Quoted(section.name()), " is out of place");
      }
      offset = NextSectionOffset(offset + section.size());
    }
    if (offset != manifest_offset) return Invalid("the sections do not reach the manifest");
    return absl::OkStatus();
  }

  absl::Status UseSection(uint32_t index, uint64_t fewest_bytes, uint64_t most_bytes) {
    if (index >= used_sections_.size()) return Invalid("there is no section ", index);
    used_sections_[index] = true;
    const manifest::Section& section = manifest_.sections(static_cast<int>(index));
    return Annotate(CheckCount("bytes", section.size(), fewest_bytes, most_bytes),
                    "section " + Quoted(section.name()));
  }

  absl::Status CheckChip(const manifest::Chip& chip) {
    for (const manifest::Parameter& parameter : chip.parameters()) {
      const berth_tensor tensor = FromManifest(parameter.tensor());
      BERTH_RETURN_IF_ERROR(CheckTensor(tensor));
      const std::vector<uint32_t> sections = SectionsOf(parameter);
      if (!parameter.matrix_sections().empty() &&
          (tensor.rank != 3 || sections.size() != tensor.dimensions[0]))
        return Invalid(Describe(tensor), " is not ", sections.size(), " matrices");
      const uint64_t bytes = TensorBytes(tensor) / sections.size();
      for (const uint32_t section : sections)
        BERTH_RETURN_IF_ERROR(UseSection(section, bytes, bytes));
    }
    if (!chip.planes().empty())
      BERTH_RETURN_IF_ERROR(
          CheckCount("planes", chip.planes_size(), chip.kv_size(), chip.kv_size()));
    for (const manifest::Plane& plane : chip.planes()) {
      if (std::cmp_greater(plane.group(), manifest_.decoder().state_groups_size()))
        return Invalid("there is no state group ", plane.group());
    }
    for (int id = 0; id < chip.kv_size(); ++id) {
      const berth_operand kv = KvOperand(chip, id);
      const berth_tensor& page = kv.tensor;
      BERTH_RETURN_IF_ERROR(CheckTensor(page));
      if (kv.space == BERTH_SPACE_STATE && manifest_.has_decoder()) continue;
      if (page.rank != 3 || page.dimensions[0] != manifest_.decoder().page_length()) {
        return Invalid(Describe(page), " is not a KV page of this decoder");
      }
    }
    const manifest::Reservations& stated = chip.reservations();
    BERTH_RETURN_IF_ERROR(
        CheckCount("workspace bytes", stated.workspace_bytes(), 0, kMaxWorkspaceBytes));
    if (ComputeReservations(manifest_, chip, stated.workspace_bytes()).SerializeAsString() !=
        stated.SerializeAsString()) {
      return Invalid("its reservations do not match its tensors");
    }
    return absl::OkStatus();
  }

  absl::Status CheckPorts(const google::protobuf::RepeatedPtrField<manifest::Port>& ports,
                          uint64_t region_bytes) const {
    BERTH_RETURN_IF_ERROR(CheckCount("bytes of I/O", region_bytes, 1, kMaxIoRegionBytes));
    uint64_t end = 0;
    for (const manifest::Port& port : ports) {
      const berth_tensor tensor = FromManifest(port.tensor());
      BERTH_RETURN_IF_ERROR(CheckTensor(tensor));
      const std::vector<uint32_t> shape = ShapeOf(port);
      BERTH_RETURN_IF_ERROR(CheckShape(tensor.type, shape));
      if (ShapeBytes(tensor.type, shape) != TensorBytes(tensor)) {
        return Invalid("port ", Quoted(port.name()), " holds ", Describe(tensor), ", which is not ",
                       Describe(tensor.type, shape));
      }
      if (port.offset() < end || port.offset() % kPortAlignment != 0 ||
          (port.has_padded_axis() && port.padded_axis() >= shape.size()) ||
          !FitsWithin(port.offset(), TensorBytes(tensor), region_bytes) ||
          port.chip() >= static_cast<uint32_t>(manifest_.chips_size())) {
        return Invalid("port ", Quoted(port.name()), " is out of place");
      }
      end = port.offset() + TensorBytes(tensor);
    }
    return absl::OkStatus();
  }

  absl::Status CheckProgram(const manifest::Program& program) {
    BERTH_RETURN_IF_ERROR(CheckPorts(program.inputs(), program.input_bytes()));
    BERTH_RETURN_IF_ERROR(CheckPorts(program.outputs(), program.output_bytes()));
    BERTH_RETURN_IF_ERROR(CheckCount("segments", program.segments_size(), 1, kMaxSegments));
    for (const manifest::Segment& segment : program.segments()) {
      if (segment.streams_size() != manifest_.chips_size()) {
        return Invalid("a segment does not have one stream for each chip");
      }
      if (std::ranges::all_of(segment.streams(), IsEmpty)) return Invalid("a segment is empty");
      for (int chip = 0; chip < segment.streams_size(); ++chip) {
        BERTH_RETURN_IF_ERROR(Annotate(CheckStream(segment.streams(chip), manifest_.chips(chip),
                                                   RegionSizesOf(program, manifest_.chips(chip))),
                                       absl::StrCat("chip ", chip)));
        if (CollectivesOf(segment.streams(chip)) != CollectivesOf(segment.streams(0))) {
          return Invalid("the collectives of chip ", chip, " do not match those of chip 0");
        }
      }
    }
    BERTH_RETURN_IF_ERROR(CheckCount("assists", program.assists_size(), 0, kMaxAssists));
    for (const manifest::Assist& assist : program.assists())
      BERTH_RETURN_IF_ERROR(Annotate(CheckAssist(assist, program), "assist"));
    return absl::OkStatus();
  }

  absl::Status CheckAssist(const manifest::Assist& assist, const manifest::Program& program) {
    if (manifest_.chips_size() != 1 || !manifest_.has_helper() ||
        !manifest_.helper().kv().empty() || !manifest_.has_decoder())
      return Invalid("it needs a decoder on one chip, and a helper without KV");
    if (assist.trial_input().size() != program.input_bytes() || assist.percent() < 1 ||
        assist.percent() > 100)
      return Invalid("its trial input or its share is wrong");
    const auto ports_of = [](const manifest::Program& own) {
      return own.outputs().empty() ? "" : own.outputs(0).SerializeAsString();
    };
    const uint32_t golden = manifest_.golden(0).program();
    if (golden >= static_cast<uint32_t>(manifest_.programs_size()) ||
        ports_of(manifest_.programs(static_cast<int>(golden))) != ports_of(program))
      return Invalid("its trial cannot give the outputs of the first golden step");
    for (const bool is_helper : {false, true}) {
      const auto& segments = is_helper ? assist.helper() : assist.primary();
      const manifest::Chip& chip = is_helper ? manifest_.helper() : manifest_.chips(0);
      RegionSizes regions = RegionSizesOf(program, chip);
      if (is_helper) regions.input = 0;
      BERTH_RETURN_IF_ERROR(CheckCount("segments", segments.size(), 1, kMaxSegments));
      for (const manifest::Segment& segment : segments) {
        if (segment.streams_size() != 1 || segment.streams(0).commands().empty())
          return Invalid("a segment does not have one stream of commands");
        BERTH_RETURN_IF_ERROR(CheckStream(segment.streams(0), chip, regions));
        if (!CollectivesOf(segment.streams(0)).empty()) return Invalid("it has a collective");
      }
    }
    // The primary must get to its end, and by then have waited for all of the helper's.
    int done = 0;
    for (int ready = 0; ready < assist.primary_size(); ++ready) {
      while (done < assist.helper_size() && std::cmp_less_equal(assist.helper(done).after(), ready))
        ++done;
      if (std::cmp_greater(assist.primary(ready).after(), done))
        return Invalid("its two sides wait for each other");
    }
    if (std::cmp_equal(assist.primary().rbegin()->after(), assist.helper_size()))
      return absl::OkStatus();
    return Invalid("the primary ends before the helper");
  }

  absl::Status CheckBatch(const manifest::Program& program) const {
    const manifest::Batch& batch = program.batch();
    BERTH_RETURN_IF_ERROR(CheckCount("lanes", batch.lanes(), 2, kMaxDimension));
    const auto index = static_cast<int>(batch.program());
    if (batch.program() >= static_cast<uint32_t>(manifest_.programs_size()) ||
        manifest_.programs(index).has_batch() || manifest_.has_decoder()) {
      return Invalid("it cannot be a batch of program ", batch.program());
    }
    const auto is_stacked = [&](const manifest::Port& all, const manifest::Port& one) {
      std::vector<uint32_t> lane = ShapeOf(all);
      if (lane.empty() || lane[0] % batch.lanes() != 0) return false;
      lane[0] /= batch.lanes();
      return all.tensor().type() == one.tensor().type() && lane == ShapeOf(one) &&
             TensorBytes(FromManifest(all.tensor())) ==
                 batch.lanes() * TensorBytes(FromManifest(one.tensor()));
    };
    const manifest::Program& single = manifest_.programs(index);
    if (std::ranges::equal(program.inputs(), single.inputs(), is_stacked) &&
        std::ranges::equal(program.outputs(), single.outputs(), is_stacked)) {
      return absl::OkStatus();
    }
    return Invalid("its ports are not ", batch.lanes(), " times those of ", Quoted(single.name()));
  }

  // Each one's op, and the shape that the other chips read.
  static std::vector<std::pair<uint32_t, berth_tensor>> CollectivesOf(
      const manifest::Stream& stream) {
    std::vector<std::pair<uint32_t, berth_tensor>> collectives;
    for (const manifest::Command& command : stream.commands()) {
      if (!berth_find_op(command.op())->collective) continue;
      collectives.emplace_back(command.op(), FromManifest(command.operands(1).tensor()));
    }
    return collectives;
  }

  absl::Status CheckStream(const manifest::Stream& stream, const manifest::Chip& chip,
                           const RegionSizes& regions) {
    for (const auto* handoffs : {&stream.receives(), &stream.sends()}) {
      for (const manifest::Handoff& handoff : *handoffs) {
        if (handoff.size() == 0 || handoff.offset() % kPortAlignment != 0 ||
            !FitsWithin(handoff.offset(), handoff.size(), regions.output))
          return Invalid("a handoff is out of place");
      }
    }
    if (stream.has_native_section()) {
      if (manifest_.native_driver().empty() || stream.commands_size() > 0) {
        return Invalid("a native stream needs a named driver, and has no commands");
      }
      return UseSection(stream.native_section(), 1, kMaxBlobBytes);
    }
    for (int i = 0; i < stream.commands_size(); ++i) {
      const Command command = FromManifest(stream.commands(i));
      absl::Status status = CheckCommand(command, regions);
      for (const berth_operand& operand : command.operands) status.Update(CheckId(operand, chip));
      if (std::cmp_greater(stream.commands(i).layer(), manifest_.layers_size()))
        status.Update(Invalid("its layer has no name"));
      if (!status.ok()) return Annotate(status, absl::StrCat("command ", i));
    }
    return absl::OkStatus();
  }

  // Layouts are the driver's, so a parameter or a page cannot be seen in another shape.
  static absl::Status CheckId(const berth_operand& operand, const manifest::Chip& chip) {
    if (operand.space == BERTH_SPACE_CONSTANT) {
      const uint64_t count = std::min<uint64_t>(ElementCount(operand.tensor), UINT32_MAX);
      return CheckId({.space = BERTH_SPACE_PARAMETER,
                      .location = operand.location,
                      .tensor = MakeTensor(operand.tensor.type, {static_cast<uint32_t>(count)})},
                     chip);
    }
    const bool kv = IsKv(operand);
    if (!kv && operand.space != BERTH_SPACE_PARAMETER) return absl::OkStatus();
    const auto id = static_cast<int>(operand.location);
    if (operand.location < static_cast<uint64_t>(kv ? chip.kv_size() : chip.parameters_size()) &&
        FromManifest(kv ? chip.kv(id) : chip.parameters(id).tensor()) == operand.tensor &&
        (!kv || KvOperand(chip, id).space == operand.space)) {
      return absl::OkStatus();
    }
    return Invalid("there is no ", kv ? "KV " : "parameter ", operand.location, " that is ",
                   Describe(operand.tensor));
  }

  absl::Status CheckGolden(const manifest::GoldenStep& step) {
    if (step.program() >= static_cast<uint32_t>(manifest_.programs_size())) {
      return Invalid("there is no program ", step.program());
    }
    const manifest::Program& program = manifest_.programs(static_cast<int>(step.program()));
    if (step.input().size() != program.input_bytes())
      return Invalid("its input has the wrong size");
    // Some models have no output whose values every driver must agree on.
    const bool may_expect_nothing = std::ranges::all_of(program.outputs(), [](const auto& port) {
      return port.allows_non_finite() || port.tensor().type() != BERTH_TYPE_F32;
    });
    BERTH_RETURN_IF_ERROR(CheckCount("expectations", step.expectations_size(),
                                     may_expect_nothing ? 0 : 1, program.outputs_size()));
    for (const manifest::Expectation& expectation : step.expectations()) {
      if (expectation.output() >= static_cast<uint32_t>(program.outputs_size())) {
        return Invalid("there is no output ", expectation.output());
      }
      const manifest::Port& port = program.outputs(static_cast<int>(expectation.output()));
      const berth_tensor tensor = FromManifest(port.tensor());
      BERTH_RETURN_IF_ERROR(
          UseSection(expectation.section(), ShapeBytes(tensor.type, {}), TensorBytes(tensor)));
      const bool can_fail = expectation.tolerance() >= 0 && expectation.tolerance() < 1;
      if (!can_fail) return Invalid("its tolerance must be at least 0 and below 1");
    }
    return absl::OkStatus();
  }

  absl::Status CheckDecoder() const {
    const manifest::Decoder& decoder = manifest_.decoder();
    BERTH_RETURN_IF_ERROR(
        CheckCount("tokens of context", decoder.context_length(), 2, kMaxContextLength));
    BERTH_RETURN_IF_ERROR(CheckCount("tokens a page", decoder.page_length(), 1, 1024));
    BERTH_RETURN_IF_ERROR(
        CheckCount("state groups", decoder.state_groups_size(), 0, kMaxStateGroups));
    for (const manifest::StateGroup& group : decoder.state_groups()) {
      if (group.is_recurrent()) continue;
      BERTH_RETURN_IF_ERROR(CheckCount("tokens in a window", group.window(), 1, kMaxContextLength));
    }
    bool decodes = false;
    for (int i = 0; i < manifest_.programs_size(); ++i) {
      BERTH_ASSIGN_OR_RETURN(const DecoderProgram program,
                             Annotate(DecoderProgram::Find(manifest_, i),
                                      "program " + Quoted(manifest_.programs(i).name())));
      decodes = decodes || (program.shape().tokens == 1 && !program.chooses());
    }
    return decodes ? absl::OkStatus() : Invalid("it has no decode program");
  }

  const manifest::Manifest& manifest_;
  std::vector<bool> used_sections_;
};

}  // namespace

absl::Status VerifyManifest(const manifest::Manifest& manifest, uint64_t manifest_offset) {
  return Verifier(manifest).Verify(manifest_offset);
}

manifest::Reservations ComputeReservations(const manifest::Manifest& manifest,
                                           const manifest::Chip& chip, uint64_t workspace_bytes) {
  uint64_t parameter_bytes = 0;
  for (const manifest::Parameter& parameter : chip.parameters()) {
    parameter_bytes = SaturatingAdd(parameter_bytes, TensorBytes(FromManifest(parameter.tensor())));
  }
  std::vector<uint64_t> page_bytes(1 + manifest.decoder().state_groups_size());
  for (int id = 0; id < chip.kv_size(); ++id) {
    const berth_operand kv = KvOperand(chip, id);
    uint64_t& bytes = page_bytes[chip.planes().empty() ? 0 : chip.planes(id).group()];
    bytes = SaturatingAdd(bytes, (kv.space == BERTH_SPACE_KV ? 2 : 1) * TensorBytes(kv.tensor));
  }
  RegionSizes largest;
  for (const manifest::Program& program : manifest.programs()) {
    largest.input = std::max(largest.input, program.input_bytes());
    largest.output = std::max(largest.output, program.output_bytes());
  }
  manifest::Reservations reservations;
  reservations.set_parameter_bytes(parameter_bytes);
  reservations.set_workspace_bytes(workspace_bytes);
  reservations.set_kv_page_bytes(page_bytes[0]);
  reservations.mutable_group_page_bytes()->Assign(page_bytes.begin() + 1, page_bytes.end());
  reservations.set_io_slot_bytes(SaturatingAdd(largest.input, largest.output));
  return reservations;
}

}  // namespace berth
