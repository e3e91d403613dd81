#include "executor/comparison.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "executor/resident_model.h"
#include "executor/single_commands.h"
#include "kernels/reference/rounded.h"
#include "kernels/relative_error.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr auto kPatience = std::chrono::minutes(2);

// A driver may round its activations to the type of the weights.
double ToleranceFor(const Command& command) {
  const uint32_t type = KernelType(command);
  if (type == BERTH_TYPE_F32 || type == BERTH_TYPE_I8) return 1e-3;
  return FindElementType(type)->block_length == 1 ? 0.02 : 0.1;
}

double ErrorOf(uint32_t type, Bytes actual, Bytes expected) {
  if (std::ranges::equal(actual, expected)) return 0;
  if (type != BERTH_TYPE_F32) return INFINITY;
  std::vector<float> left;
  std::vector<float> right;
  for (size_t i = 0; const float wanted : ViewAs<float>(expected)) {
    const float got = ViewAs<float>(actual)[i++];
    if (std::isfinite(got) && std::isfinite(wanted)) {
      left.push_back(got);
      right.push_back(wanted);
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return INFINITY;
    }
  }
  return RelativeError(left, right, /*ignore_offset=*/false);
}

// Has the one command of a chip's stream send its results to the host. The chip's workspace moves
// to `workspace` in the output region.
void Expose(manifest::Stream& stream, uint64_t workspace) {
  stream.clear_sends();
  manifest::Command& command = *stream.mutable_commands(0);
  for (int i = 0; manifest::Operand& operand : *command.mutable_operands()) {
    if (operand.space() == BERTH_SPACE_WORKSPACE) {
      operand.set_space(BERTH_SPACE_OUTPUT);
      operand.set_location(workspace + operand.location());
    }
    if ((ResultMask(command.op()) >> i++ & 1) == 0) continue;
    manifest::Handoff& sent = *stream.add_sends();
    sent.set_offset(operand.location() / kPortAlignment * kPortAlignment);
    sent.set_size(
        RoundUp(operand.location() + TensorBytes(FromManifest(operand.tensor())), uint64_t{4}) -
        sent.offset());
  }
}

// A program in which the host sees the results of each command.
manifest::Program Stepwise(const manifest::Manifest& manifest, const manifest::Program& whole) {
  manifest::Program program = WithOneCommandInEachSegment(whole);
  for (int chip = 0; chip < manifest.chips_size(); ++chip) {
    const uint64_t workspace = RoundUp(program.output_bytes(), kPortAlignment);
    program.set_output_bytes(workspace + manifest.chips(chip).reservations().workspace_bytes());
    for (manifest::Segment& segment : *program.mutable_segments()) {
      if (!IsEmpty(segment.streams(chip))) Expose(*segment.mutable_streams(chip), workspace);
    }
  }
  return program;
}

// After each segment of a stepwise program, runs its commands on the reference kernels.
class Judge : public SegmentHook {
 public:
  Judge(const Calbin& calbin, std::span<const Chip> chips, std::optional<double> tolerance,
        std::vector<CommandError>& errors)
      : calbin_(calbin), chips_(chips), tolerance_(tolerance), errors_(errors) {
    for (const manifest::Chip& chip : calbin.manifest().chips()) {
      interpreters_.emplace_back(
          [this, &chip](uint64_t id, uint64_t offset, MutableBytes out) {
            return Read(chip.parameters(static_cast<int>(id)), offset, out);
          },
          /*kv_page_count=*/1);
    }
  }

  absl::StatusOr<Position> Steer(Position next, const Job& job) override {
    if (next.segment == 0) return next;
    const manifest::Program& program = calbin_.manifest().programs(next.program);
    const auto& streams = program.segments(next.segment - 1).streams();
    // The reference kernels leave the input as it was.
    Regions regions = {.input = const_cast<std::byte*>(job.input.data()),
                       .output = job.output.data()};
    std::vector<const float*> parts;
    for (const manifest::Stream& stream : streams) {
      if (!IsEmpty(stream) && berth_find_op(stream.commands(0).op())->collective)
        parts.push_back(regions.Find<float>(FromManifest(stream.commands(0)).operands[1]));
    }
    regions.parts = parts;
    for (int chip = 0; chip < streams.size(); ++chip) {
      if (IsEmpty(streams[chip])) continue;
      const Command command = FromManifest(streams[chip].commands(0));
      const auto layer = static_cast<int>(streams[chip].commands(0).layer());
      const double tolerance = tolerance_.value_or(ToleranceFor(command));
      BERTH_ASSIGN_OR_RETURN(double error,
                             Measure(interpreters_[chip], command, regions, /*rounds=*/false));
      // One activation far larger than its neighbours can make rounding alone exceed the tolerance.
      if (error > tolerance) {
        BERTH_ASSIGN_OR_RETURN(const double other,
                               Measure(interpreters_[chip], command, regions, /*rounds=*/true));
        error = std::min(error, other);
      }
      errors_.push_back({.program = program.name(),
                         .chip = chips_[chip].id,
                         .layer = layer > 0 ? calbin_.manifest().layers(layer - 1) : "",
                         .op = berth_find_op(command.op)->name,
                         .command = Disassemble(command),
                         .error = error,
                         .tolerance = tolerance});
    }
    return next;
  }

 private:
  // Leaves the driver's results in place, for the next command to read.
  absl::StatusOr<double> Measure(reference::Interpreter& interpreter, const Command& command,
                                 const Regions& regions, bool rounds) {
    std::map<size_t, std::vector<std::byte>> actual;
    for (size_t i = 0; i < command.operands.size(); ++i) {
      if ((ResultMask(command.op) >> i & 1) == 0) continue;
      const berth_tensor& tensor = command.tensor(i);
      const size_t bytes =
          command.has(BERTH_ROW_COUNT)
              ? TensorBytes(tensor) / tensor.dimensions[0] * regions.LiveRows(command)
              : TensorBytes(tensor);
      const std::byte* start = regions.Find<std::byte>(command.operands[i]);
      actual[i].assign(start, start + bytes);
    }
    BERTH_RETURN_IF_ERROR(rounds ? reference::RunRounded(interpreter, command, regions)
                                 : interpreter.Run(command, regions));
    sections_.clear();
    double worst = 0;
    for (auto& [i, bytes] : actual) {
      std::byte* expected = regions.Find<std::byte>(command.operands[i]);
      worst = std::max(worst, ErrorOf(command.tensor(i).type, bytes, {expected, bytes.size()}));
      std::ranges::copy(bytes, expected);
    }
    return worst;
  }

  absl::Status Read(const manifest::Parameter& parameter, uint64_t offset, MutableBytes out) {
    const std::vector<uint32_t> sections = SectionsOf(parameter);
    const uint64_t size = calbin_.manifest().sections(static_cast<int>(sections[0])).size();
    const auto [entry, is_new] = sections_.try_emplace(sections[offset / size]);
    if (is_new) {
      BERTH_ASSIGN_OR_RETURN(entry->second, calbin_.ReadSection(entry->first));
    }
    std::memcpy(out.data(), &entry->second[offset % size], out.size());
    return absl::OkStatus();
  }

  const Calbin& calbin_;
  std::span<const Chip> chips_;
  std::optional<double> tolerance_;
  std::vector<CommandError>& errors_;
  std::vector<reference::Interpreter> interpreters_;  // By chip.
  std::map<uint32_t, std::string> sections_;          // Those that the present command has read.
};

// Returns each job's outputs. A decoder's are those of its first lane, since the others are unused.
absl::StatusOr<std::vector<std::vector<std::string>>> RunJobs(
    const std::shared_ptr<const Calbin>& calbin, std::span<const Chip> chips,
    std::span<const ComparedJob> jobs, std::unique_ptr<SegmentHook> hook) {
  BERTH_ASSIGN_OR_RETURN(const auto model,
                         ResidentModel::LoadAlone(calbin, chips, /*kv_pages=*/1, std::move(hook)));
  std::vector<std::vector<std::string>> outputs;
  JobSlot& slot = model->slot(0);
  for (int program = 0; const ComparedJob& job : jobs) {
    std::ranges::copy(AsBytes(job.input), slot.Prepare(program).begin());
    slot.Submit();
    while (!slot.Await(kPatience)) {
    }
    if (slot.failure()) return model->GiveUp(*slot.failure());
    std::vector<std::string>& own = outputs.emplace_back();
    for (const manifest::Port& port : calbin->manifest().programs(program++).outputs()) {
      const berth_tensor tensor = FromManifest(port.tensor());
      own.emplace_back(reinterpret_cast<const char*>(&slot.output()[port.offset()]),
                       calbin->manifest().has_decoder() ? RowBytes(tensor) : TensorBytes(tensor));
    }
  }
  return outputs;
}

}  // namespace

absl::StatusOr<std::vector<CommandError>> CompareWithReference(
    const std::shared_ptr<const Calbin>& calbin, std::span<const Chip> chips,
    std::span<const ComparedJob> jobs, std::optional<double> tolerance) {
  const manifest::Manifest& manifest = calbin->manifest();
  if (!manifest.native_driver().empty())
    return Unimplemented("a native program has no commands for the reference kernels to run");
  // In both of these, job i has program i.
  manifest::Manifest whole = manifest;
  whole.clear_programs();
  manifest::Manifest stepwise = whole;
  for (const ComparedJob& job : jobs) {
    *whole.add_programs() = manifest.programs(job.program);
    *stepwise.add_programs() = Stepwise(manifest, manifest.programs(job.program));
  }
  std::vector<CommandError> errors;
  const std::shared_ptr<const Calbin> stepped = calbin->With(stepwise);
  BERTH_ASSIGN_OR_RETURN(
      const auto expected,
      RunJobs(stepped, chips, jobs, std::make_unique<Judge>(*stepped, chips, tolerance, errors)));
  BERTH_ASSIGN_OR_RETURN(const auto actual, RunJobs(calbin->With(whole), chips, jobs, nullptr));
  const double widest = std::ranges::max(errors, {}, &CommandError::tolerance).tolerance;
  for (size_t job = 0; const manifest::Program& program : whole.programs()) {
    CommandError& entry =
        errors.emplace_back(CommandError{.program = program.name(), .tolerance = widest});
    for (size_t i = 0; const manifest::Port& port : program.outputs()) {
      entry.error = std::max(entry.error, ErrorOf(port.tensor().type(), AsBytes(actual[job][i]),
                                                  AsBytes(expected[job][i])));
      ++i;
    }
    ++job;
  }
  return errors;
}

}  // namespace berth
