#include "kernels/reference/state_ops.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/reference/arithmetic.h"
#include "kernels/state_tables.h"
#include "kernels/tensor.h"

namespace berth::reference {
namespace {

// One row along the operand's last dimension.
std::span<float> RowOf(const Arrays& arrays, size_t operand, size_t row) {
  const size_t length = RowLength(arrays.command.tensor(operand));
  return {arrays.Of(operand) + row * length, length};
}

std::span<float> EntryAt(const Arrays& arrays, const State& state, size_t operand,
                         EntryTable::Place place) {
  const size_t width = arrays.command.dimension(operand, 1);
  return state.page(operand, place.page).subspan(place.slot * width, width);
}

// Takes each lane's live rows through `step(row, position, values of the state)`. Results start as
// zeros.
template <typename Step>
void Scan(const Arrays& arrays, const State& state, const Step& step) {
  const Command& command = arrays.command;
  const size_t out = ResultIndex(command.op);
  std::fill_n(arrays.Of(out), ElementCount(command.tensor(out)), 0);
  for (size_t index = 0; index < command.dimension(BERTH_STATE_POSITIONS, 0); ++index) {
    const RecurrentLane lane(command, state.regions, state.counts, index);
    std::vector<float> values(ElementCount(command.tensor(BERTH_STATE)));
    if (const std::optional source = lane.source())
      std::ranges::copy(state.page(BERTH_STATE, *source), values.begin());
    for (size_t row = lane.first_row(); row < lane.end_row(); ++row) {
      if (lane.Position(row) == 0) std::ranges::fill(values, 0);
      if (lane.Position(row) >= 0) step(row, lane.Position(row), std::span(values));
    }
    if (const std::optional destination = lane.destination())
      std::ranges::copy(values, state.page(BERTH_STATE, *destination).begin());
  }
}

}  // namespace

void StoreEntries(const Arrays& arrays, const State& state) {
  const Command& command = arrays.command;
  const EntryTable table(command, state.regions, state.counts, BERTH_STATE_TABLE,
                         command.attributes[0]);
  for (size_t row = 0; row < command.dimension(BERTH_STATE_X, 0); ++row) {
    arrays.Of<int32_t>(BERTH_ENTRIES_OUT)[row] = arrays.Of<int32_t>(BERTH_STATE_POSITIONS)[row];
    if (const std::optional place = table.Destination(row)) {
      std::ranges::copy(AsStored(KernelType(command), RowOf(arrays, BERTH_STATE_X, row)),
                        EntryAt(arrays, state, BERTH_STATE, *place).begin());
    }
  }
}

void LatentAttention(const Arrays& arrays, const State& state) {
  const Command& command = arrays.command;
  const LatentEntries seen(command, state.regions, state.counts);
  const size_t heads = command.dimension(BERTH_STATE_X, 1);
  for (size_t row = 0; row < command.dimension(BERTH_STATE_X, 0); ++row) {
    std::vector<Row> entries;
    const bool is_finite = seen.ForEach(row, [&](size_t operand, EntryTable::Place place) {
      entries.emplace_back(EntryAt(arrays, state, operand, place));
    });
    for (size_t head = 0; head < heads; ++head) {
      std::optional<double> sink;
      if (command.has(BERTH_LATENT_SINKS)) sink = arrays.Of(BERTH_LATENT_SINKS)[head];
      const std::vector<float> sum =
          Attend(RowOf(arrays, BERTH_STATE_X, row * heads + head), entries, entries,
                 command.attributes[BERTH_SCALE], sink);
      for (size_t i = 0; float& out : RowOf(arrays, BERTH_LATENT_OUT, row * heads + head))
        out = is_finite ? sum[i++] : NAN;
    }
  }
}

void SelectEntries(const Arrays& arrays, const State& state) {
  const Command& command = arrays.command;
  const EntryTable table(command, state.regions, state.counts, BERTH_STATE_TABLE,
                         command.attributes[0]);
  const size_t heads = command.dimension(BERTH_STATE_X, 1);
  for (size_t row = 0; row < command.dimension(BERTH_STATE_X, 0); ++row) {
    using Scored = std::pair<double, size_t>;
    std::vector<Scored> scored;
    bool is_finite = true;
    table.ForEach(row, 0, [&](size_t entry, EntryTable::Place place) {
      double score = 0;
      for (size_t head = 0; head < heads; ++head) {
        const double product = Dot(RowOf(arrays, BERTH_STATE_X, row * heads + head),
                                   EntryAt(arrays, state, BERTH_STATE, place));
        score += RowOf(arrays, BERTH_SELECT_WEIGHTS, row)[head] *
                 Activate(BERTH_ACTIVATION_RELU, product);
      }
      is_finite = is_finite && std::isfinite(score);
      scored.emplace_back(-score, entry);
    });
    const std::span out = RowOf(arrays, BERTH_SELECT_OUT, row);
    std::ranges::fill(out, is_finite ? -1 : NAN);
    if (!is_finite) continue;
    std::ranges::sort(scored);
    scored.resize(std::min(scored.size(), out.size()));
    std::ranges::sort(scored, {}, &Scored::second);
    for (size_t i = 0; i < scored.size(); ++i) out[i] = static_cast<float>(scored[i].second);
  }
}

void CausalConvolution(const Arrays& arrays, const State& state) {
  const size_t history = arrays.command.dimension(BERTH_STATE, 0);
  const auto activation = static_cast<uint32_t>(arrays.command.attributes[0]);
  Scan(arrays, state, [&](size_t row, int32_t /*position*/, std::span<float> earlier) {
    const Row x = RowOf(arrays, BERTH_STATE_X, row);
    std::vector<float> rows(earlier.begin(), earlier.end());
    rows.insert(rows.end(), x.begin(), x.end());
    for (size_t i = 0; i < x.size(); ++i) {
      double sum = 0;
      for (size_t tap = 0; tap <= history; ++tap)
        sum += double{rows[tap * x.size() + i]} * RowOf(arrays, BERTH_CAUSAL_TAPS, tap)[i];
      RowOf(arrays, BERTH_CAUSAL_OUT, row)[i] = static_cast<float>(Activate(activation, sum));
    }
    std::ranges::copy(std::span(rows).subspan(x.size()), earlier.begin());
  });
}

void DeltaRule(const Arrays& arrays, const State& state) {
  const Command& command = arrays.command;
  const size_t heads = command.dimension(BERTH_STATE, 0);
  const size_t depth = command.dimension(BERTH_STATE, 1);
  const size_t width = command.dimension(BERTH_STATE, 2);
  const auto key_heads = static_cast<size_t>(command.attributes[BERTH_KEY_HEADS]);
  const auto unit = [&](Row x) {
    std::vector<double> result(x.begin(), x.end());
    const double length = std::sqrt(Dot(x, x) + command.attributes[BERTH_EPSILON]);
    for (double& value : result) value /= length;
    return result;
  };
  Scan(arrays, state, [&](size_t row, int32_t /*position*/, std::span<float> matrices) {
    const Row qkv = RowOf(arrays, BERTH_STATE_X, row);
    for (size_t head = 0; head < heads; ++head) {
      const size_t own = KeyHeadOf(command, head);
      const std::vector query = unit(qkv.subspan(own * depth, depth));
      const std::vector key = unit(qkv.subspan((key_heads + own) * depth, depth));
      const Row value = qkv.subspan(2 * key_heads * depth + head * width, width);
      const double decay = RowOf(arrays, BERTH_DELTA_DECAY, row)[head];
      const double rate = RowOf(arrays, BERTH_DELTA_RATE, row)[head];
      const std::span matrix = matrices.subspan(head * depth * width);
      for (size_t j = 0; j < width; ++j) {
        double recalled = 0;
        for (size_t i = 0; i < depth; ++i) recalled += key[i] * decay * matrix[i * width + j];
        double sum = 0;
        for (size_t i = 0; i < depth; ++i) {
          float& element = matrix[i * width + j];
          element = static_cast<float>(decay * element + key[i] * (value[j] - recalled) * rate);
          sum += query[i] * element;
        }
        RowOf(arrays, BERTH_DELTA_OUT, row * heads + head)[j] =
            static_cast<float>(sum / std::sqrt(depth));
      }
    }
  });
}

void PoolBlocks(const Arrays& arrays, const State& state) {
  const size_t block_length = arrays.command.dimension(BERTH_BLOCKS_BIAS, 0);
  const size_t channels = arrays.command.dimension(BERTH_STATE_X, 1);
  const size_t width = arrays.command.dimension(BERTH_BLOCKS_OUT, 1);
  Scan(arrays, state, [&](size_t row, size_t position, std::span<float> values) {
    const size_t offset = position % block_length;
    for (size_t part = 0; offset == 0 && part < 3; ++part) {
      // With overlap, the first half goes on as the second. Whatever does not go on is emptied.
      const std::span own = values.subspan(part * channels, channels);
      std::ranges::copy(own.first(channels - width), own.subspan(width).begin());
      std::ranges::fill(own.first(width), 0);
    }
    for (size_t i = 0; i < channels; ++i) {
      float& highest = values[i];
      float& total = values[channels + i];
      float& sum = values[2 * channels + i];
      const float score =
          RowOf(arrays, BERTH_BLOCKS_SCORES, row)[i] + RowOf(arrays, BERTH_BLOCKS_BIAS, offset)[i];
      const float higher = total == 0 ? score : std::max(highest, score);
      const double fading = total == 0 ? 0 : std::exp(double{highest} - higher);
      const double weight = std::isfinite(score) ? std::exp(double{score} - higher) : NAN;
      highest = higher;
      total = static_cast<float>(total * fading + weight);
      sum = static_cast<float>(sum * fading + weight * RowOf(arrays, BERTH_STATE_X, row)[i]);
      if (offset + 1 == block_length && i + width >= channels)
        RowOf(arrays, BERTH_BLOCKS_OUT, row)[i + width - channels] = sum / total;
    }
  });
}

}  // namespace berth::reference
