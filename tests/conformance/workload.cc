#include "tests/conformance/workload.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/calbin.h"
#include "calbin/conversions.h"
#include "calbin/expectation.h"
#include "calbin/state_groups.h"
#include "calbin/verifier.h"
#include "executor/footprint.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"
#include "tests/conformance/loaded.h"

namespace berth::conformance {
namespace {

// So that a job lasts long enough to be caught in flight.
constexpr int kRepeats = 16;
constexpr uint32_t kMostDraws = 16;
constexpr std::string_view kNoWorkload =
    "the driver has no op to make a job of, and there is no --model";

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Require(result.ok(), "the suite cannot read its model: ", result.status().message());
  return *std::move(result);
}

Workload::Program ProgramOf(const Calbin& calbin, const manifest::Program& source) {
  Workload::Program program;
  for (const manifest::Segment& segment : source.segments()) {
    std::vector<ProgramImage>& images = program.segments.emplace_back();
    for (int chip = 0; chip < segment.streams_size(); ++chip) {
      images.push_back(Checked(ImageOf(calbin, source, segment, chip)));
    }
  }
  for (const manifest::Port& port : source.outputs()) {
    program.downloads.push_back(
        {port.chip(), port.offset(), TensorBytes(FromManifest(port.tensor())), port.offset()});
  }
  return program;
}

std::optional<Workload> TryModel(Rig& rig) {
  if (rig.subject().model.empty()) return std::nullopt;
  Workload workload = FromCalbin(rig.subject().model);
  if (workload.chips.size() > 1 || workload.programs[0].segments.size() > 1) return std::nullopt;
  // With KV, a later golden continues the one before it.
  if (!workload.chips[0].kv.empty()) workload.steps.resize(1);
  std::erase_if(workload.steps, [](const Workload::Step& step) { return step.program != 0; });
  workload.programs.resize(1);
  return workload;
}

std::optional<Workload> TryAnyOp(Rig& rig) {
  auto kernels = AllKernels();
  std::ranges::stable_partition(kernels,
                                [](const auto& one) { return one.first == BERTH_OP_MATMUL; });
  for (const auto& [op, type] : kernels) {
    if (berth_find_op(op)->collective || UsesKv(op)) continue;
    // A chip may have only some of an op's activations or functions.
    for (uint32_t seed = 1; seed <= (rig.inventory().judges_commands ? kMostDraws : 1); ++seed) {
      OpCase op_case = CaseOf(op, type, JobLetters(), seed);
      if (!Accepts(rig, op_case.commands()[0])) continue;
      Workload workload =
          FromOpCase(std::move(op_case), /*steps=*/3, [](OpCase& drawn, int) { Redraw(drawn); });
      std::vector<Command>& commands = workload.programs[0].segments[0][0].commands;
      commands.resize(kRepeats, Command(commands[0]));
      return workload;
    }
  }
  return std::nullopt;
}

Workload FromAnyOp(Rig& rig, std::string_view otherwise = kNoWorkload) {
  std::optional<Workload> workload = TryAnyOp(rig);
  if (!workload) Unsupported(std::string(otherwise));
  return *std::move(workload);
}

}  // namespace

uint64_t Workload::Program::host_output_bytes() const {
  uint64_t end = 0;
  for (const Download& download : downloads)
    end = std::max(end, download.host_offset + download.size);
  return end;
}

Workload FromCalbin(const std::filesystem::path& path) {
  const std::shared_ptr<const Calbin> calbin = Checked(Calbin::Open(path));
  const manifest::Manifest& manifest = calbin->manifest();
  if (manifest.chips_size() > 1 && !NeedsLinks(manifest))
    Unsupported("the suite does not run pipelines");
  Workload workload = {.kv_page_count = 1};
  for (const manifest::Chip& source : manifest.chips()) {
    Workload::Chip& chip = workload.chips.emplace_back();
    for (const manifest::Parameter& parameter : source.parameters()) {
      std::string bytes;
      for (const uint32_t section : SectionsOf(parameter))
        bytes += Checked(calbin->ReadSection(section));
      chip.parameters.push_back({FromManifest(parameter.tensor()), std::move(bytes)});
    }
    for (int id = 0; id < source.kv_size(); ++id) chip.kv.push_back(KvOperand(source, id));
  }
  std::map<uint32_t, size_t> programs;
  for (const manifest::GoldenStep& step : manifest.golden()) {
    const manifest::Program& program = manifest.programs(static_cast<int>(step.program()));
    if (programs.emplace(step.program(), programs.size()).second) {
      workload.programs.push_back(ProgramOf(*calbin, program));
    }
    const auto judge = [calbin, &program, &step](Bytes output) {
      for (const manifest::Expectation& expectation : step.expectations()) {
        const std::string expected = Checked(calbin->ReadSection(expectation.section()));
        if (const auto miss = Compare(program, expectation, output, AsBytes(expected))) {
          return absl::InternalError(miss->message);
        }
      }
      return absl::OkStatus();
    };
    workload.steps.push_back({programs[step.program()], step.input(), judge});
  }
  return workload;
}

std::vector<std::pair<uint32_t, uint32_t>> AllKernels() {
  std::vector<std::pair<uint32_t, uint32_t>> kernels;
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    for (const uint32_t type : KernelTypesOf(op)) kernels.emplace_back(op, type);
  }
  return kernels;
}

Letters JobLetters() {
  return {{'r', 32}, {'n', 160}, {'k', 256}, {'d', 64}, {'l', 2}, {'t', 16}, {'g', 2},
          {'m', 2},  {'s', 16},  {'p', 2},   {'c', 2},  {'e', 3}, {'w', 3}};
}

Workload AnyWorkload(Rig& rig) {
  std::optional<Workload> workload = TryModel(rig);
  return workload ? *std::move(workload) : FromAnyOp(rig);
}

std::vector<Workload> WorkloadsIfAny(Rig& rig) {
  std::vector<Workload> workloads;
  for (const auto make : {TryModel, TryAnyOp}) {
    if (std::optional<Workload> workload = make(rig)) workloads.push_back(*std::move(workload));
  }
  return workloads;
}

std::vector<Workload> WorkloadsOfEachKind(Rig& rig) {
  std::vector<Workload> workloads = WorkloadsIfAny(rig);
  if (workloads.empty()) Unsupported(std::string(kNoWorkload));
  return workloads;
}

Workload VariedWorkload(Rig& rig) {
  Workload workload = AnyWorkload(rig);
  if (workload.steps.size() > 1 && workload.steps[0].input != workload.steps[1].input)
    return workload;
  return FromAnyOp(rig, "the model needs two different goldens for its first program");
}

Workload Replicated(Workload workload, size_t chips) {
  Workload::Program& program = workload.programs[0];
  const uint64_t stride = RoundUp(program.host_output_bytes(), kPortAlignment);
  const std::vector<Workload::Download> downloads = program.downloads;
  for (size_t chip = 1; chip < chips; ++chip) {
    workload.chips.push_back(workload.chips[0]);
    program.segments[0].push_back(program.segments[0][0]);
    for (const Workload::Download& one : downloads) {
      program.downloads.push_back({chip, one.offset, one.size, chip * stride + one.host_offset});
    }
  }
  for (Workload::Step& step : workload.steps) {
    step.judge = [=, judge = step.judge](Bytes output) {
      absl::Status status;
      for (size_t chip = 0; chip < chips; ++chip) {
        status.Update(Annotate(judge(output.subspan(chip * stride)), absl::StrCat("part ", chip)));
      }
      return status;
    };
  }
  return workload;
}

}  // namespace berth::conformance
