#include "compiler/partition.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/encoding.h"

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
Range ChannelsOf(uint32_t width, uint32_t chips, uint32_t chip) {
  const uint32_t unit = width / kBlockLength >= chips ? kBlockLength : 1;
  Range range = Share(DivideRoundingUp(width, unit), chips, chip).Times(unit);
  range.count = std::min(range.count, width - range.first);
  return range;
}

Affine Outputs(const Affine& projection, Range range) {
  return projection.Rows(range.first, range.count);
}

// The results are summed over the chips, so only one may add the bias.
Affine Inputs(Affine projection, Range range, uint32_t chip) {
  projection.weight.first_column += range.first;
  projection.weight.columns = range.count;
  if (chip > 0) projection.bias.reset();
  return projection;
}

}  // namespace

absl::StatusOr<std::vector<Transformer>> SplitTensors(const Transformer& model, uint32_t chips) {
  const uint32_t ffn_width = model.layers[0].up.weight.rows;
  if (chips < 1 || chips > std::min(model.heads, ffn_width)) {
    return Invalid("a model with ", model.heads, " attention heads and ", ffn_width,
                   " feed-forward channels cannot be split over ", chips, " chips");
  }
  std::vector<Transformer> shards(chips, model);
  for (uint32_t chip = 0; chip < chips; ++chip) {
    const Heads heads = HeadsOf(model, chips, chip);
    const Range queries = heads.queries.Times(model.head_width);
    const Range keys = heads.keys.Times(model.head_width);
    const Range channels = ChannelsOf(ffn_width, chips, chip);
    shards[chip].heads = heads.queries.count;
    shards[chip].kv_heads = heads.keys.count;
    for (TransformerLayer& layer : shards[chip].layers) {
      layer.query = Outputs(layer.query, queries);
      layer.key = Outputs(layer.key, keys);
      layer.value = Outputs(layer.value, keys);
      layer.output = Inputs(layer.output, queries, chip);
      if (layer.gate) layer.gate = Outputs(*layer.gate, channels);
      layer.up = Outputs(layer.up, channels);
      layer.down = Inputs(layer.down, channels, chip);
    }
  }
  return shards;
}

}  // namespace berth
