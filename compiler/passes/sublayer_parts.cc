#include "compiler/passes/sublayer_parts.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "compiler/graph/sublayers.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Cut between quantization blocks where there are enough, so that every weight is rounded just as
// it is in the whole.
Range ChannelsOf(const Slice& down, uint32_t parts, uint32_t part) {
  const uint32_t width = down.columns;
  const uint32_t block = std::max<uint32_t>(
      kBlockLength, down.kept_type != 0 ? FindElementType(down.kept_type)->block_length : 1);
  const uint32_t unit = width / block >= parts ? block : 1;
  Range range = Share(DivideRoundingUp(width, unit), parts, part).Times(unit);
  range.count = std::min(range.count, width - range.first);
  return range;
}

// `cut` is Slice::Rows or Slice::Columns.
void Narrow(GraphBuilder& builder, Value& weight, Slice (Slice::*cut)(uint32_t, uint32_t) const,
            Range range) {
  std::vector<Slice> slices = SlicesOf(builder, weight);
  for (Slice& slice : slices) slice = (slice.*cut)(range.first, range.count);
  weight = builder.rank(weight) == 3 ? Stacked(builder, std::move(slices))
                                     : builder.Stored(std::move(slices));
}

void KeepOutputs(GraphBuilder& builder, Node& node, size_t weight, Range range) {
  Narrow(builder, node.inputs[weight], &Slice::Rows, range);
  // Experts' biases have a row for each expert.
  Narrow(builder, node.inputs[weight + 1], node.op == kExperts ? &Slice::Columns : &Slice::Rows,
         range);
}

void KeepInputs(GraphBuilder& builder, Node& node, size_t weight, Range range, uint32_t part) {
  Narrow(builder, node.inputs[weight], &Slice::Columns, range);
  if (part > 0) node.inputs[weight + 1] = {};
}

}  // namespace

Range Share(uint32_t total, uint32_t parts, uint32_t part) {
  const auto first = static_cast<uint32_t>(uint64_t{total} * part / parts);
  return {first, static_cast<uint32_t>(uint64_t{total} * (part + 1) / parts) - first};
}

Heads HeadsOf(uint32_t heads, uint32_t kv_heads, uint32_t parts, uint32_t part) {
  const uint32_t members = heads / kv_heads;
  if (kv_heads >= parts) {
    const Range groups = Share(kv_heads, parts, part);
    return {groups.Times(members), groups};
  }
  for (uint32_t group = 0;; ++group) {
    const Range sharers = Share(parts, kv_heads, group);
    if (part >= sharers.first + sharers.count) continue;
    const Range own = Share(members, sharers.count, part - sharers.first);
    return {{group * members + own.first, own.count}, {group, 1}};
  }
}

Node KeepHeads(GraphBuilder& builder, Node node, uint32_t parts, uint32_t part) {
  const auto count = static_cast<uint32_t>(node.integer("heads"));
  const auto head_width =
      static_cast<uint32_t>(builder.shape(node.input(kOutputWeight))[1] / count);
  const Heads heads = HeadsOf(count, node.integer("kv_heads"), parts, part);
  node.attributes["heads"] = static_cast<double>(heads.queries.count);
  node.attributes["kv_heads"] = static_cast<double>(heads.keys.count);
  KeepOutputs(builder, node, kQueryWeight,
              heads.queries.Times(head_width * (1 + node.integer("is_gated"))));
  KeepOutputs(builder, node, kKeyWeight, heads.keys.Times(head_width));
  KeepOutputs(builder, node, kValueWeight, heads.keys.Times(head_width));
  KeepInputs(builder, node, kOutputWeight, heads.queries.Times(head_width), part);
  if (Value& bias = node.inputs[kScoreBias])
    bias = builder.Narrow(bias, 0, heads.queries.first, heads.queries.count);
  Narrow(builder, node.inputs[kSinks], &Slice::Rows, heads.queries);
  if (Value& pages = node.inputs[kKvPages]; pages && builder.shape(pages)[1] != heads.keys.count) {
    ValueInfo own = builder.graph()[pages];
    own.shape[1] = heads.keys.count;
    pages = builder.NewValue(std::move(own));
  }
  return node;
}

Node KeepChannels(GraphBuilder& builder, Node node, uint32_t parts, uint32_t part) {
  const Range channels = ChannelsOf(SlicesOf(builder, node.input(kDownWeight))[0], parts, part);
  KeepOutputs(builder, node, kGateWeight, channels);
  KeepOutputs(builder, node, kUpWeight, channels);
  KeepInputs(builder, node, kDownWeight, channels, part);
  return node;
}

Node KeepExperts(GraphBuilder& builder, Node node, uint32_t parts, uint32_t part) {
  const Range own = Share(builder.shape(node.input(kUpWeight))[0], parts, part);
  node.attributes["first"] = static_cast<double>(own.first);
  for (const size_t weight : {kGateWeight, kUpWeight, kDownWeight}) {
    const std::span all(builder.graph()[node.input(weight)].constant->slices);
    const std::span kept = all.subspan(own.first, own.count);
    node.inputs[weight] = Stacked(builder, {kept.begin(), kept.end()});
    Narrow(builder, node.inputs[weight + 1], &Slice::Rows, own);
  }
  return node;
}

}  // namespace berth
