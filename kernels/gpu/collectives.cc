#include "kernels/gpu/collectives.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/gpu/encoder.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

absl::Status AddCollective(Encoder& op, std::string_view kernel, uint32_t groups,
                           uint64_t shared_bytes) {
  op.addresses[kCollectiveRowCount] = std::exchange(op.addresses[kRowCount], 0);
  op.Add(kernel, kF32, std::min(groups, kLinkGroups));
  op.dispatches.back().shared_bytes = shared_bytes;
  return absl::OkStatus();
}

TableRow RowOf(uint64_t first, uint64_t second) {
  return {static_cast<uint32_t>(first >> 32), static_cast<uint32_t>(first),
          static_cast<uint32_t>(second >> 32), static_cast<uint32_t>(second)};
}

bool AreAlike(const Dispatch* a, const Dispatch* b) {
  const auto has_same = [&](uint32_t i) {
    return a->arguments.numbers[i] == b->arguments.numbers[i];
  };
  return a->entry == b->entry && a->shared_bytes == b->shared_bytes && has_same(kRows) &&
         has_same(kWidth);
}

}  // namespace

absl::Status EncodeAllReduceNorm(Encoder& op) {
  return AddCollective(op, "AllReduceNorm", op.numbers[kRows], TensorBytes(op.result()));
}

absl::Status EncodeAllToAll(Encoder& op) {
  const uint32_t piece = op.numbers[kDepth] = ElementCount(op.result()) / op.numbers[kRows];
  return AddCollective(op, "AllToAll", Whole(piece, 4 * kThreads), piece * sizeof(float));
}

absl::StatusOr<uint32_t> LinkCollectives(std::span<const LinkedPart> parts) {
  std::vector<std::vector<Dispatch*>> by_chip;
  for (const LinkedPart& part : parts) {
    std::vector<Dispatch*>& own = by_chip.emplace_back();
    for (Dispatch& dispatch : part.dispatches) {
      if (dispatch.shared_bytes > 0) own.push_back(&dispatch);
    }
    if (!std::ranges::equal(own, by_chip[0], AreAlike))
      return Invalid("the parts of a plan must have the same collectives");
  }
  const auto chips = static_cast<uint32_t>(parts.size());
  const auto count = static_cast<uint32_t>(by_chip[0].size());
  for (uint32_t chip = 0; chip < chips; ++chip) {
    for (uint32_t i = 0; i < count; ++i) {
      std::vector<TableRow>& table = by_chip[chip][i]->table;
      table = {RowOf(parts[chip].host_words, parts[chip].waits), {chip, chips, 2 * i}};
      for (uint32_t peer = 0; peer < chips; ++peer)
        table.push_back(RowOf(by_chip[peer][i]->arguments.addresses[1], parts[peer].flags));
    }
  }
  return 2 * count;
}

}  // namespace berth::gpu
