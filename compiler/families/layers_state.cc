// The part of Layers that gives a decoder's layers their state and their positions.

#include <cmath>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/status.h"
#include "compiler/families/layers.h"

namespace berth {
namespace {

// A row of cosines and sines for each position. A table keeps trigonometry, and every kind of
// scaling, out of the drivers.
absl::StatusOr<std::string> Rotations(const std::vector<float>& frequencies, float magnitude,
                                      uint32_t positions) {
  const size_t half = frequencies.size();
  std::string bytes(size_t{positions} * 2 * half * sizeof(float), '\0');
  const std::span table = MutableViewAs<float>(AsMutableBytes(bytes));
  for (size_t position = 0; position < positions; ++position) {
    const std::span row = table.subspan(position * 2 * half);
    for (size_t i = 0; i < half; ++i) {
      const double angle = static_cast<float>(position) * frequencies[i];
      row[i] = static_cast<float>(std::cos(angle)) * magnitude;
      row[i + half] = static_cast<float>(std::sin(angle)) * magnitude;
      if (!std::isfinite(row[i]) || !std::isfinite(row[i + half]))
        return Invalid("the model's rotary settings give a NaN or an infinity");
    }
  }
  return bytes;
}

}  // namespace

Value Layers::RotationTable(const Rope& rope) {
  const uint32_t positions = shape_.context_length;
  const std::vector<float>& frequencies =
      !rope.long_frequencies.empty() && positions > rope.short_context ? rope.long_frequencies
                                                                       : rope.frequencies;
  const std::string name = absl::StrCat("rope ", HexDigest(AsBytes(frequencies)), " ",
                                        std::bit_cast<uint32_t>(rope.magnitude));
  Value& table = rotation_tables_[name];
  if (table) return table;
  return table = Lazy(BERTH_TYPE_F32, {positions, 2 * std::ssize(frequencies)},
                      {.name = name,
                       .read = std::bind_front(Rotations, frequencies, rope.magnitude, positions),
                       .stored_type = BERTH_TYPE_F32});
}

Value Layers::RotateHeads(Value x, int64_t head_width, const HeadChange& change) {
  if (!x) return {};
  Value rotation;
  if (change.rope != nullptr) {
    const Value table = RotationTable(*change.rope);
    Value& known = rotations_[{table, change.lag}];
    if (!known) {
      known = Op(
          BERTH_OP_EMBED,
          {change.lag > 0 ? Subtract(positions(), Scalar(change.lag, BERTH_TYPE_I32)) : positions(),
           table});
    }
    rotation = known;
  }
  const int64_t rows = shape(x)[0];
  return Op(BERTH_OP_ROTATE_HEADS,
            {Reshape(x, {rows, size(x) / rows / head_width, head_width}), change.norm, rotation},
            {{"epsilon", change.epsilon},
             {"first", static_cast<double>(change.first)},
             {"adjacent", change.is_adjacent ? 1.0 : 0.0},
             {"inverse", change.is_inverse ? 1.0 : 0.0}});
}

std::pair<uint32_t, Value> Layers::JoinGroup(const manifest::StateGroup& group) {
  std::vector<manifest::StateGroup>& groups = graph().state_groups;
  const size_t index =
      std::ranges::find(groups, group.window(), &manifest::StateGroup::window) - groups.begin();
  if (index == groups.size()) {
    groups.push_back(group);
    AddDecoderPorts();
  }
  return {index + 1, decoder_ports_[kDecoderInputs + index]};
}

Cache Layers::NewCache(ValueInfo page, uint32_t window) {
  Cache cache = {.table = decoder_ports_[kPages]};
  // A window as long as the context never closes.
  if (window > 0 && window < shape_.context_length) {
    manifest::StateGroup group;
    group.set_window(cache.window = window);
    const auto [number, table] = JoinGroup(group);
    page.plane.set_group(number);
    cache.table = table;
  }
  page.is_kv = true;
  cache.pages = NewValue(std::move(page));
  return cache;
}

Cache Layers::NewKvCache(uint32_t kv_heads, uint32_t head_width, uint32_t window) {
  return NewCache({.shape = {model_.page_length, kv_heads, head_width}}, window);
}

Cache Layers::NewEntryCache(uint32_t width, uint32_t window, uint32_t block_length) {
  ValueInfo page = {.shape = {model_.page_length / block_length, width}};
  page.plane.set_is_plain(true);
  Cache cache = NewCache(std::move(page), window);
  cache.block_length = block_length;
  return cache;
}

Value Layers::Store(const Cache& cache, Value entries, Value after) {
  return Op(BERTH_OP_STORE_ENTRIES,
            {entries, after ? after : positions(), cache.table, cache.pages},
            {{"block_length", static_cast<double>(cache.block_length)}});
}

Value Layers::Scan(uint32_t op, Value x, Shape state, const std::vector<Value>& more,
                   Attributes attributes) {
  manifest::StateGroup group;
  group.set_is_recurrent(true);
  const auto [number, slots] = JoinGroup(group);
  ValueInfo slot = {.shape = std::move(state), .is_kv = true, .is_recurrent = true};
  slot.plane.set_group(number);
  slot.plane.set_is_plain(true);
  std::vector<Value> inputs = {x, positions(), slots, NewValue(std::move(slot))};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return Op(op, std::move(inputs), std::move(attributes));
}

}  // namespace berth
