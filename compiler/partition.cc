#include "compiler/partition.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

struct Range {
  uint32_t first = 0;
  uint32_t count = 0;

  Range Times(uint32_t factor) const { return {first * factor, count * factor}; }
};

// Of `parts` nearly equal ones. The later ones are the larger, since chip 0 has the
// output head as well.
Range Share(uint32_t total, uint32_t parts, uint32_t part) {
  const auto first = static_cast<uint32_t>(uint64_t{total} * part / parts);
  return {first, static_cast<uint32_t>(uint64_t{total} * (part + 1) / parts) - first};
}

struct Heads {
  Range queries;
  Range keys;
};

// A chip gets whole groups of queries that share their keys. With more chips than
// groups, each group is shared out in turn, and its keys are copied.
Heads HeadsOf(const Transformer& model, uint32_t chips, uint32_t chip) {
  const uint32_t members = model.heads / model.kv_heads;
  if (model.kv_heads >= chips) {
    const Range groups = Share(model.kv_heads, chips, chip);
    return {groups.Times(members), groups};
  }
  for (uint32_t group = 0;; ++group) {
    const Range sharers = Share(chips, model.kv_heads, group);
    if (chip >= sharers.first + sharers.count) continue;
    const Range own = Share(members, sharers.count, chip - sharers.first);
    return {{group * members + own.first, own.count}, {group, 1}};
  }
}

// Cut between quantization blocks where there are enough, so that every weight is
// rounded just as it is on one chip.
Range ChannelsOf(const Slice& down, uint32_t chips, uint32_t chip) {
  const uint32_t width = down.columns;
  const uint32_t block = std::max<uint32_t>(
      kBlockLength, down.kept_type != 0 ? FindElementType(down.kept_type)->block_length : 1);
  const uint32_t unit = width / block >= chips ? block : 1;
  Range range = Share(DivideRoundingUp(width, unit), chips, chip).Times(unit);
  range.count = std::min(range.count, width - range.first);
  return range;
}

Affine Outputs(const Affine& projection, Range range) {
  return projection.Rows(range.first, range.count);
}

// The results are summed over the chips, so only one may add the bias.
Affine Inputs(Affine projection, Range range, uint32_t chip) {
  projection.weight = projection.weight.Columns(range.first, range.count);
  if (chip > 0) projection.bias.reset();
  return projection;
}

void KeepExperts(uint32_t chips, uint32_t chip, Experts& experts) {
  const Range own = Share(experts.gates.size(), chips, chip);
  experts.first = own.first;
  for (std::vector<Slice>* stack : {&experts.gates, &experts.ups, &experts.downs})
    *stack = std::vector(stack->begin() + own.first, stack->begin() + own.first + own.count);
}

absl::StatusOr<std::vector<Transformer>> SplitLayers(const Transformer& model, uint32_t chips) {
  if (model.encoder)
    return Invalid("an encoder is not split as a pipeline. Use --parallel tensor.");
  if (chips > model.layers.size())
    return Invalid("a model with ", model.layers.size(), " layers cannot be a pipeline of ", chips,
                   " chips");
  std::vector<Transformer> stages(chips, model);
  for (uint32_t chip = 0; chip < chips; ++chip) {
    // The last stage has the head too, so it is among the smaller.
    const Range own = Share(model.layers.size(), chips, chips - 1 - chip);
    stages[chip].layers.assign(model.layers.end() - own.first - own.count,
                               model.layers.end() - own.first);
  }
  return stages;
}

absl::Status CheckSplit(const Transformer& model, uint32_t chips, bool by_expert) {
  const auto refuse = [&](const auto&... what) {
    return Invalid("a model with ", what..., " cannot be split over ", chips, " chips");
  };
  if (by_expert && std::ranges::none_of(
                       model.layers, [](const auto& layer) { return layer.experts.has_value(); }))
    return Invalid("a model without experts cannot be split by expert");
  if (chips > model.heads) return refuse(model.heads, " attention heads");
  for (const TransformerLayer& layer : model.layers) {
    if (by_expert && layer.experts) {
      if (chips > layer.experts->gates.size())
        return refuse(layer.experts->gates.size(), " experts");
    } else if (const uint32_t width =
                   layer.experts ? layer.experts->ups[0].rows : layer.up.weight.rows;
               chips > width) {
      return refuse(width, " feed-forward channels");
    }
  }
  return absl::OkStatus();
}

}  // namespace

void KeepChannels(uint32_t parts, uint32_t part, TransformerLayer& layer) {
  const Range channels =
      ChannelsOf(layer.experts ? layer.experts->downs[0] : layer.down.weight, parts, part);
  if (layer.experts) {
    for (Slice& gate : layer.experts->gates) gate = gate.Rows(channels.first, channels.count);
    for (Slice& up : layer.experts->ups) up = up.Rows(channels.first, channels.count);
    for (Slice& down : layer.experts->downs) down = down.Columns(channels.first, channels.count);
    return;
  }
  if (layer.gate) layer.gate = Outputs(*layer.gate, channels);
  layer.up = Outputs(layer.up, channels);
  layer.down = Inputs(layer.down, channels, part);
}

absl::StatusOr<std::vector<Transformer>> Partition(const Transformer& model, const Target& target) {
  const uint32_t chips = target.chips;
  if (chips < 1) return Invalid("a model needs a chip");
  if (chips == 1) return std::vector{model};
  if (target.parallel == Parallel::kPipeline) return SplitLayers(model, chips);
  const bool by_expert = target.parallel == Parallel::kExpert;
  BERTH_RETURN_IF_ERROR(CheckSplit(model, chips, by_expert));
  std::vector<Transformer> shards(chips, model);
  for (uint32_t chip = 0; chip < chips; ++chip) {
    const Heads heads = HeadsOf(model, chips, chip);
    const Range queries = heads.queries.Times(model.head_width);
    const Range keys = heads.keys.Times(model.head_width);
    shards[chip].heads = heads.queries.count;
    shards[chip].kv_heads = heads.keys.count;
    for (TransformerLayer& layer : shards[chip].layers) {
      layer.query = Outputs(layer.query, queries);
      layer.key = Outputs(layer.key, keys);
      layer.value = Outputs(layer.value, keys);
      layer.output = Inputs(layer.output, queries, chip);
      by_expert&& layer.experts ? KeepExperts(chips, chip, *layer.experts)
                                : KeepChannels(chips, chip, layer);
    }
  }
  return shards;
}

}  // namespace berth
