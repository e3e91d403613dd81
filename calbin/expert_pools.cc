#include "calbin/expert_pools.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Run = std::span<Command>;

absl::Status Unsuited(std::string_view why) {
  return Invalid("an expert budget does not apply: ", why);
}

template <typename Function>
void ForEachStack(Run run, const Function& function) {
  for (Command& command : run) {
    for (berth_operand& operand : command.operands) {
      if (operand.space == BERTH_SPACE_PARAMETER) function(operand);
    }
  }
}

// Whether a second run of it would give what the first did.
bool IsRepeatable(Run run) {
  const berth_operand& choices = run[0].operands[BERTH_EXPERT_CHOICES];
  return std::ranges::all_of(run, [&](const Command& command) {
    const berth_operand& out = command.operands.back();
    const auto is_spoilt = [&](const berth_operand& in) {
      return in.space == out.space && in.location < out.location + TensorBytes(out.tensor) &&
             out.location < in.location + TensorBytes(in.tensor);
    };
    const berth_operand& own = command.operands[BERTH_EXPERT_CHOICES];
    const uint32_t count = command.operands[BERTH_ROW_COUNT].space;
    return !command.has(BERTH_EXPERT_SLOTS) && own.location == choices.location &&
           own.tensor == choices.tensor &&
           (count == BERTH_SPACE_NONE || count == BERTH_SPACE_INPUT) &&
           !is_spoilt(run[0].operands[BERTH_EXPERT_X]) && !is_spoilt(choices);
  });
}

class Rewriter {
 public:
  explicit Rewriter(manifest::Manifest& manifest)
      : manifest_(manifest), chip_(*manifest.mutable_chips(0)) {}

  absl::StatusOr<ExpertPools> Rewrite(
      uint64_t budget, const std::function<uint64_t(const berth_tensor&)>& measure) && {
    if (manifest_.chips_size() > 1 || manifest_.has_helper())
      return Unsuited("it is for a model on one chip");
    for (const manifest::Program& program : manifest_.programs()) {
      if (program.segments_size() > 1) return Unsuited("a program has several segments");
      std::vector<Command>& commands = programs_.emplace_back();
      for (const manifest::Command& command : program.segments(0).streams(0).commands())
        commands.push_back(FromManifest(command));
      for (const Run run : RunsOf(commands)) BERTH_RETURN_IF_ERROR(NoteLayer(run));
    }
    if (result_.layers.empty()) return Unsuited("the model has no experts");
    BERTH_RETURN_IF_ERROR(SizePools(budget, measure));
    for (int i = 0; i < manifest_.programs_size(); ++i)
      Cut(programs_[i], *manifest_.mutable_programs(i));
    BERTH_RETURN_IF_ERROR(CheckCommands());
    *chip_.mutable_reservations() =
        ComputeReservations(manifest_, chip_, chip_.reservations().workspace_bytes());
    return std::move(result_);
  }

 private:
  // The verifier has seen only the programs as they were.
  absl::Status CheckCommands() const {
    for (const manifest::Program& program : manifest_.programs()) {
      for (const manifest::Segment& segment : program.segments()) {
        for (const manifest::Command& command : segment.streams(0).commands())
          BERTH_RETURN_IF_ERROR(CheckCommand(FromManifest(command), RegionSizesOf(program, chip_)));
      }
    }
    return absl::OkStatus();
  }

  static std::vector<Run> RunsOf(std::vector<Command>& commands) {
    const auto is_expert = [](const Command& command) { return IsExpertOp(command.op); };
    std::vector<Run> runs;
    for (auto next = commands.begin();
         (next = std::find_if(next, commands.end(), is_expert)) != commands.end();) {
      const auto first = std::exchange(next, std::find_if_not(next, commands.end(), is_expert));
      runs.emplace_back(first, next);
    }
    return runs;
  }

  static std::vector<uint32_t> IdsOf(Run run) {
    std::vector<uint32_t> ids;
    ForEachStack(run, [&](const berth_operand& stack) { ids.push_back(stack.location); });
    return ids;
  }

  absl::Status NoteLayer(Run run) {
    if (!IsRepeatable(run)) return Unsuited("its expert ops cannot be run again");
    const std::vector<uint32_t> ids = IdsOf(run);
    if (!layers_.try_emplace(ids, result_.layers.size()).second) return absl::OkStatus();
    ExpertPools::Layer layer = {.first = result_.layers.empty() ? 0 : result_.expert_count()};
    std::vector<berth_tensor> matrices;
    for (const uint32_t id : ids) {
      const manifest::Parameter& stack = chip_.parameters(static_cast<int>(id));
      layer.sections.push_back(SectionsOf(stack));
      if (stack.matrix_sections().empty() || layer.sections.back().size() != layer.experts() ||
          !stacks_.insert(id).second)
        return Unsuited("its experts are not stored one by one, for one layer each");
      matrices.push_back(MatrixOf(FromManifest(stack.tensor())));
    }
    layer.pool = std::ranges::find(result_.pools, matrices, &ExpertPools::Pool::matrices) -
                 result_.pools.begin();
    // A pool takes the place of its first layer's parameters.
    if (layer.pool == result_.pools.size()) result_.pools.push_back({matrices, ids});
    result_.pools[layer.pool].slots += layer.experts();
    result_.layers.push_back(std::move(layer));
    return absl::OkStatus();
  }

  // Each pool has one slot, and the same share of the rest.
  absl::Status SizePools(uint64_t budget,
                         const std::function<uint64_t(const berth_tensor&)>& measure) {
    uint64_t least = 0;
    uint64_t most = 0;
    for (ExpertPools::Pool& pool : result_.pools) {
      for (const berth_tensor& matrix : pool.matrices) pool.slot_bytes += measure(matrix);
      least += pool.slot_bytes;
      most += pool.slot_bytes * pool.slots;
    }
    if (budget < least)
      return Invalid("the expert budget is ", FormatBytes(budget), ", and must be at least ",
                     FormatBytes(least));
    // The other layers' ids stay, with one element each, so that no command's need change.
    for (const uint32_t id : stacks_) Replace(id, MakeTensor(BERTH_TYPE_F32, {1}));
    for (ExpertPools::Pool& pool : result_.pools) {
      if (budget < most)
        pool.slots = 1 + static_cast<uint32_t>(static_cast<__uint128_t>(pool.slots - 1) *
                                               (budget - least) / (most - least));
      for (size_t i = 0; i < pool.matrices.size(); ++i) {
        const berth_tensor& matrix = pool.matrices[i];
        Replace(pool.parameters[i],
                MakeTensor(matrix.type, {pool.slots, matrix.dimensions[0], matrix.dimensions[1]}));
      }
    }
    return absl::OkStatus();
  }

  void Replace(uint32_t id, const berth_tensor& tensor) {
    manifest::Parameter& parameter = *chip_.mutable_parameters(static_cast<int>(id));
    parameter.Clear();
    parameter.set_section(kNoSection);
    *parameter.mutable_tensor() = ToManifest(tensor);
  }

  void Cut(std::vector<Command>& commands, manifest::Program& program) {
    const auto add_mailbox = [&](const berth_tensor& tensor) {
      const berth_operand box = {.space = BERTH_SPACE_OUTPUT,
                                 .location = RoundUp(program.output_bytes(), kPortAlignment),
                                 .tensor = tensor};
      program.set_output_bytes(box.location + TensorBytes(tensor));
      return box;
    };
    const auto add_segment = [&](std::span<const Command> own) -> manifest::Stream& {
      manifest::Stream& stream = *program.add_segments()->add_streams();
      for (const Command& command : own) *stream.add_commands() = ToManifest(command);
      return stream;
    };
    std::map<size_t, ExpertPools::Stop>& stops = result_.stops.emplace_back();
    program.clear_segments();
    Command* next = commands.data();
    for (const Run run : RunsOf(commands)) {
      const size_t index = layers_.at(IdsOf(run));
      const ExpertPools::Layer& layer = result_.layers[index];
      const berth_operand count = run[0].operands[BERTH_ROW_COUNT];
      berth_operand choices = run[0].operands[BERTH_EXPERT_CHOICES];
      const berth_operand copy = add_mailbox(choices.tensor);
      const berth_operand slots = add_mailbox(MakeTensor(BERTH_TYPE_I32, {layer.experts()}));
      const uint32_t rows = copy.tensor.dimensions[0];
      choices.tensor = MakeTensor(BERTH_TYPE_F32, {rows, 1, RowLength(copy.tensor)});
      manifest::Stream& before = add_segment({next, run.data()});
      *before.add_commands() = ToManifest(Command{BERTH_OP_MIX, {count, choices, {}, {}, copy}});
      *before.add_sends() = HandoffOf(copy);

      auto parameter = result_.pools[layer.pool].parameters.begin();
      ForEachStack(run, [&](berth_operand& stack) {
        stack.location = *parameter++;
        stack.tensor.dimensions[0] = result_.pools[layer.pool].slots;
      });
      for (Command& command : run) command.operands[BERTH_EXPERT_SLOTS] = slots;
      stops[program.segments_size()] = {
          index,
          copy.location,
          rows,
          RowLength(copy.tensor),
          count.space != BERTH_SPACE_NONE ? std::optional(count.location) : std::nullopt,
          slots.location};
      *add_segment(run).add_receives() = HandoffOf(slots);
      next = run.data() + run.size();
    }
    if (next != commands.data() + commands.size())
      add_segment({next, commands.data() + commands.size()});
  }

  manifest::Manifest& manifest_;
  manifest::Chip& chip_;
  std::vector<std::vector<Command>> programs_;
  std::map<std::vector<uint32_t>, size_t> layers_;  // By the ids of its stacks.
  std::set<uint32_t> stacks_;
  ExpertPools result_;
};

}  // namespace

absl::StatusOr<ExpertPools> ExpertPools::Create(
    manifest::Manifest& manifest, uint64_t budget,
    const std::function<uint64_t(const berth_tensor&)>& measure) {
  return Rewriter(manifest).Rewrite(budget, measure);
}

}  // namespace berth
