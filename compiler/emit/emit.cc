#include "compiler/emit/emit.h"

#include <algorithm>
#include <map>
#include <string>

#include "base/bytes.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "compiler/emit/memory_plan.h"
#include "compiler/graph/commands.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// What the programs share on one chip.
struct ChipTables {
  std::vector<Recipe> recipes;
  std::map<std::string, size_t> parameter_ids;
  std::vector<berth_tensor> kv;
  std::vector<manifest::Plane> planes;
  uint64_t workspace_bytes = 0;
};

// A graph's commands and handoffs.
struct Streams {
  MemoryPlan memory;
  std::map<Place, manifest::Stream> by_place;
};

absl::Status BindParameter(const ValueInfo& value, berth_operand& operand, ChipTables& chip) {
  berth_tensor tensor = operand.tensor;
  if (operand.space == BERTH_SPACE_CONSTANT) {
    if (SizeOf(value.shape) > kMaxDimension) {
      return Unimplemented("the constant ", Quoted(value.constant->name), " is ", Describe(value),
                           ". Only the weights of an op can have over ", kMaxDimension,
                           " elements.");
    }
    tensor = MakeTensor(tensor.type, {static_cast<uint32_t>(SizeOf(value.shape))});
  }
  const auto [entry, is_new] =
      chip.parameter_ids.try_emplace(value.constant->name + Describe(tensor), chip.recipes.size());
  if (is_new) chip.recipes.push_back({tensor, value.constant, value.type});
  operand.location = entry->second;
  return absl::OkStatus();
}

// Whether the memory plan has put the parts of a join where they belong.
bool IsInPlace(const Node& node, const MemoryPlan& memory) {
  const MemoryPlan::Location& part = memory.locations[node.input(1).index];
  const MemoryPlan::Location& whole = memory.locations[node.result().index];
  return part.space == whole.space && part.offset == whole.offset;
}

void DescribePorts(const Graph& graph, const std::vector<GraphPort>& ports,
                   const MemoryPlan& memory,
                   google::protobuf::RepeatedPtrField<manifest::Port>& out) {
  for (const auto& [value, rules] : ports) {
    manifest::Port& port = *out.Add() = rules;
    const Shape& shape = graph[value].shape;
    *port.mutable_tensor() = ToManifest(FoldedTensor(graph[value].type, shape));
    if (shape.empty() || shape.size() > BERTH_MAX_RANK)
      port.mutable_shape()->mutable_dimensions()->Assign(shape.begin(), shape.end());
    port.set_offset(memory.locations[value.index].offset);
    port.set_chip(memory.locations[value.index].chip);
  }
}

class Emitter {
 public:
  Emitter(size_t chips, manifest::Manifest& manifest) : chips_(chips), manifest_(manifest) {}

  absl::Status AddProgram(const ProgramGraphs& graphs) {
    const Graph& graph = graphs.graph;
    BERTH_ASSIGN_OR_RETURN(Streams streams, Emit(graph, /*has_helper=*/false));
    manifest::Program& program = *manifest_.add_programs();
    program.set_name(graph.name);
    program.set_input_bytes(streams.memory.input_bytes);
    program.set_output_bytes(streams.memory.output_bytes);
    DescribePorts(graph, graph.inputs, streams.memory, *program.mutable_inputs());
    DescribePorts(graph, graph.outputs, streams.memory, *program.mutable_outputs());
    if (graphs.batch) *program.mutable_batch() = *graphs.batch;
    std::optional<uint32_t> segment;
    for (auto& [place, stream] : streams.by_place) {
      if (std::exchange(segment, place.segment) != place.segment) {
        manifest::Segment& added = *program.add_segments();
        for (size_t chip = 0; chip < chips_.size(); ++chip) added.add_streams();
      }
      *program.mutable_segments()->rbegin()->mutable_streams(static_cast<int>(place.chip)) =
          std::move(stream);
    }
    for (const AssistGraph& assist : graphs.assists)
      BERTH_RETURN_IF_ERROR(AddAssist(assist, program));
    return absl::OkStatus();
  }

  std::vector<std::vector<Recipe>> Finish() && {
    std::vector<std::vector<Recipe>> recipes;
    const auto describe = [&](ChipTables& tables, manifest::Chip& chip) {
      for (const Recipe& recipe : tables.recipes)
        *chip.add_parameters()->mutable_tensor() = ToManifest(recipe.tensor);
      for (const berth_tensor& page : tables.kv) *chip.add_kv() = ToManifest(page);
      if (std::ranges::any_of(tables.planes,
                              [](const auto& plane) { return plane.ByteSizeLong() > 0; }))
        chip.mutable_planes()->Assign(tables.planes.begin(), tables.planes.end());
      *chip.mutable_reservations() = ComputeReservations(manifest_, chip, tables.workspace_bytes);
      recipes.push_back(std::move(tables.recipes));
    };
    for (ChipTables& tables : chips_) describe(tables, *manifest_.add_chips());
    if (helper_) describe(*helper_, *manifest_.mutable_helper());
    return recipes;
  }

 private:
  absl::Status AddAssist(const AssistGraph& graph, manifest::Program& program) {
    if (!helper_) helper_.emplace();
    BERTH_ASSIGN_OR_RETURN(Streams streams, Emit(graph.graph, /*has_helper=*/true));
    program.set_output_bytes(std::max(program.output_bytes(), streams.memory.output_bytes));
    manifest::Assist& assist = *program.add_assists();
    assist.set_percent(graph.percent);
    assist.set_least_rows(graph.least_rows);
    std::string& trial = *assist.mutable_trial_input();
    trial.resize(program.input_bytes());
    for (const manifest::Port& port : program.inputs()) {
      if (const auto values = graph.trial.find(port.name()); values != graph.trial.end())
        std::ranges::copy(AsBytes(values->second),
                          AsMutableBytes(trial).subspan(port.offset()).begin());
    }
    std::map<Place, uint32_t> finished;  // The value of its side's timeline after each segment.
    for (auto& [place, stream] : streams.by_place) {
      auto& side = place.chip == 0 ? *assist.mutable_primary() : *assist.mutable_helper();
      manifest::Segment& segment = *side.Add();
      *segment.add_streams() = std::move(stream);
      finished[place] = side.size();
      for (const MemoryPlan::Crossing& crossing : streams.memory.crossings) {
        if (crossing.to == place)
          segment.set_after(std::max(segment.after(), finished.at(crossing.from)));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Streams> Emit(const Graph& graph, bool has_helper) {
    const auto tables_of = [&](uint32_t chip) -> ChipTables& {
      return has_helper && chip == 1 ? *helper_ : chips_[chip];
    };
    Streams streams = {PlanMemory(graph, has_helper)};
    const MemoryPlan& memory = streams.memory;
    for (const auto& [chip, bytes] : memory.workspace_bytes)
      tables_of(chip).workspace_bytes = std::max(tables_of(chip).workspace_bytes, bytes);
    // Every program meets the layers in one order, and so gives them the same ids.
    std::map<uint32_t, std::map<Value, size_t>> kv_ids;
    for (const Node& node : graph.nodes) {
      if (node.op >= kSelfAttention)
        return absl::InternalError(absl::StrCat("no pass has expanded ", OpName(node.op)));
      if (node.op == kJoin && IsInPlace(node, memory)) continue;
      ChipTables& chip = tables_of(node.place.chip);
      for (auto& [command, values] : CommandsOf(graph, node)) {
        for (size_t i = 0; i < values.size(); ++i) {
          if (!values[i]) continue;
          berth_operand& operand = command.operands[i];
          if (IsKv(operand)) {
            auto& ids = kv_ids[node.place.chip];
            operand.location = ids.try_emplace(values[i], ids.size()).first->second;
            if (operand.location < chip.kv.size()) continue;
            chip.kv.push_back(operand.tensor);
            chip.planes.push_back(graph[values[i]].plane);
          } else if (graph[values[i]].constant != nullptr) {
            BERTH_RETURN_IF_ERROR(BindParameter(graph[values[i]], operand, chip));
          } else {
            operand.space = memory.locations[values[i].index].space;
            operand.location = memory.locations[values[i].index].offset;
          }
        }
        (*streams.by_place[node.place].add_commands() = ToManifest(command))
            .set_layer(LayerNumber(node.layer));
      }
    }
    for (const MemoryPlan::Crossing& crossing : memory.crossings) {
      manifest::Handoff& sent = *streams.by_place[crossing.from].add_sends();
      sent.set_offset(crossing.offset);
      sent.set_size(crossing.size);
      *streams.by_place[crossing.to].add_receives() = sent;
    }
    return streams;
  }

  uint32_t LayerNumber(const std::string& name) {
    if (name.empty()) return 0;
    const auto [entry, is_new] = layer_numbers_.try_emplace(name, layer_numbers_.size() + 1);
    // A manifest's strings must be UTF-8, and a model's names need not be.
    if (is_new) manifest_.add_layers(Printable(name));
    return entry->second;
  }

  std::vector<ChipTables> chips_;
  std::optional<ChipTables> helper_;
  std::map<std::string, uint32_t> layer_numbers_;
  manifest::Manifest& manifest_;
};

}  // namespace

absl::StatusOr<std::vector<std::vector<Recipe>>> EmitPrograms(
    std::span<const ProgramGraphs> programs, manifest::Manifest& manifest) {
  size_t chips = 1;
  for (const ProgramGraphs& program : programs) {
    for (const Node& node : program.graph.nodes)
      chips = std::max<size_t>(chips, node.place.chip + 1);
  }
  for (const manifest::StateGroup& group : programs[0].graph.state_groups)
    *manifest.mutable_decoder()->add_state_groups() = group;
  Emitter emitter(chips, manifest);
  for (const ProgramGraphs& program : programs) BERTH_RETURN_IF_ERROR(emitter.AddProgram(program));
  return std::move(emitter).Finish();
}

}  // namespace berth
