#include "compiler/emit/memory_plan.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "base/arithmetic.h"
#include "calbin/verifier.h"
#include "kernels/command.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Hands out the lowest free offsets, to requests that come in the order of their starts.
class FirstFit {
 public:
  // For the times from `first` to `last`.
  uint64_t Take(uint64_t size, size_t first, size_t last) {
    std::erase_if(taken_, [&](const auto& entry) { return entry.second.last < first; });
    size = RoundUp(size, kPortAlignment);
    uint64_t offset = 0;
    for (const auto& [start, range] : taken_) {
      if (start - offset >= size) break;
      offset = range.end;
    }
    taken_[offset] = {offset + size, last};
    peak_ = std::max(peak_, offset + size);
    return offset;
  }
  uint64_t peak() const { return peak_; }

 private:
  struct Range {
    uint64_t end = 0;
    size_t last = 0;
  };

  std::map<uint64_t, Range> taken_;  // By start.
  uint64_t peak_ = 0;
};

class Planner {
 public:
  Planner(const Graph& graph, bool has_helper)
      : graph_(graph), has_helper_(has_helper), uses_(graph.values.size()) {
    plan_.locations.resize(graph.values.size());
  }

  MemoryPlan Plan() && {
    for (const Node& node : graph_.nodes) {
      if (node.op != kReshape) continue;
      const uint64_t element = FindElementType(graph_[node.result()].type)->block_bytes;
      inside_[node.result()] = {node.input(1), node.integer("offset") * element};
    }
    plan_.input_bytes = PlacePorts(graph_.inputs, BERTH_SPACE_INPUT);
    plan_.output_bytes = PlacePorts(graph_.outputs, BERTH_SPACE_OUTPUT);
    FindUses();
    if (PutPartsInsideJoins()) FindUses();
    PlaceResults();
    for (const auto& [value, ignored] : inside_) {
      const auto [buffer, offset] = BufferOf(value);
      (plan_.locations[value.index] = plan_.locations[buffer.index]).offset += offset;
    }
    return std::move(plan_);
  }

 private:
  struct Part {
    Value whole;
    uint64_t offset = 0;
  };

  // Of a value that lies in no other.
  struct Uses {
    std::optional<size_t> first;  // The node that first writes it.
    size_t last = 0;
    Place written;                     // For the last time.
    std::map<uint32_t, Place> visits;  // By other chip: where it is first read.
    uint32_t last_segment = 0;
  };

  Part BufferOf(Value value) const {
    Part part = {value};
    for (auto outer = inside_.find(value); outer != inside_.end(); outer = inside_.find(part.whole))
      part = {outer->second.whole, part.offset + outer->second.offset};
    return part;
  }

  uint64_t PlacePorts(const std::vector<GraphPort>& ports, uint32_t space) {
    uint64_t end = 0;
    for (const GraphPort& port : ports) {
      const uint64_t offset = RoundUp(end, kPortAlignment);
      plan_.locations[BufferOf(port.value).whole.index] = {space, offset};
      end = offset + BytesOf(graph_[port.value]);
    }
    return RoundUp(std::max<uint64_t>(end, 1), uint64_t{4});  // Drivers read whole words.
  }

  void FindUses() {
    std::ranges::fill(uses_, Uses{});
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.op == kReshape) continue;
      // With an expert budget, a run of expert ops is repeated, so its inputs last to its end.
      size_t end = index;
      while (IsExpertOp(graph_.nodes[end].op) && end + 1 < graph_.nodes.size() &&
             IsExpertOp(graph_.nodes[end + 1].op))
        ++end;
      const auto touch = [&](Value value) -> Uses& {
        Uses& uses = uses_[BufferOf(value).whole.index];
        uses.last = std::max(uses.last, end);
        const uint32_t lag = has_helper_ && node.place.chip == 1 ? 2 : 0;
        uses.last_segment = std::max(uses.last_segment, node.place.segment + lag);
        return uses;
      };
      for (const Value input : node.inputs) {
        if (!input) continue;
        Uses& uses = touch(input);
        if (uses.first && uses.written.chip != node.place.chip)
          uses.visits.try_emplace(node.place.chip, node.place);
      }
      for (const Value result : node.results) {
        Uses& uses = touch(result);
        uses.first = uses.first.value_or(index);
        uses.written = node.place;
      }
    }
  }

  // Returns whether there were any.
  bool PutPartsInsideJoins() {
    const size_t before = inside_.size();
    for (const Node& node : graph_.nodes) {
      const std::span shape(graph_[node.result()].shape);
      if (node.op != kJoin || SizeOf(shape.first(node.integer("axis"))) != 1) continue;
      std::vector<std::pair<Value, Part>> parts;
      uint64_t offset = 0;
      for (const Value part : node.inputs | std::views::drop(1)) {
        const Value buffer = BufferOf(part).whole;
        const Uses& uses = uses_[buffer.index];
        // All or none, since a copy may not read the buffer that it writes.
        if (!uses.first || !uses.visits.empty() ||
            BytesOf(graph_[buffer]) != BytesOf(graph_[part]) ||
            plan_.locations[buffer.index].space != BERTH_SPACE_NONE ||
            graph_.nodes[*uses.first].op == kJoin ||
            std::ranges::count(parts, buffer, &std::pair<Value, Part>::first) > 0)
          break;
        parts.emplace_back(buffer, Part{node.result(), offset});
        offset += BytesOf(graph_[part]);
      }
      if (parts.size() + 1 == node.inputs.size()) inside_.insert(parts.begin(), parts.end());
    }
    return inside_.size() > before;
  }

  void PlaceResults() {
    std::vector<size_t> buffers;
    for (size_t i = 0; i < uses_.size(); ++i) {
      if (uses_[i].first) buffers.push_back(i);
    }
    std::ranges::stable_sort(buffers, {}, [&](size_t i) { return uses_[i].first; });
    std::map<uint32_t, FirstFit> workspaces;
    FirstFit mailboxes;
    const uint64_t first_mailbox = RoundUp(plan_.output_bytes, kPortAlignment);
    for (const size_t i : buffers) {
      const Uses& uses = uses_[i];
      const uint64_t size = RoundUp(BytesOf(graph_.values[i]), uint64_t{4});
      MemoryPlan::Location& location = plan_.locations[i];
      location.chip = uses.written.chip;
      if (location.space == BERTH_SPACE_NONE && uses.visits.empty()) {
        FirstFit& workspace = workspaces[location.chip];
        location.space = BERTH_SPACE_WORKSPACE;
        location.offset = workspace.Take(size, *uses.first, uses.last);
        plan_.workspace_bytes[location.chip] = workspace.peak();
      } else if (location.space == BERTH_SPACE_NONE) {
        location.space = BERTH_SPACE_OUTPUT;
        location.offset =
            first_mailbox +
            mailboxes.Take(size, graph_.nodes[*uses.first].place.segment, uses.last_segment);
        plan_.output_bytes = std::max(plan_.output_bytes, location.offset + size);
      }
      for (const auto& [chip, place] : uses.visits)
        plan_.crossings.push_back({location.offset, size, uses.written, place});
    }
  }

  const Graph& graph_;
  bool has_helper_;
  std::map<Value, Part> inside_;
  std::vector<Uses> uses_;  // By value.
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan PlanMemory(const Graph& graph, bool has_helper) {
  return Planner(graph, has_helper).Plan();
}

}  // namespace berth
