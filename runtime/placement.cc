#include "runtime/placement.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

using Holding = PlacementProblem::Holding;
using Chips = std::vector<size_t>;

uint64_t Free(uint64_t capacity, const std::vector<Holding>& holdings) {
  for (const Holding& holding : holdings) capacity -= std::min(capacity, holding.bytes);
  return capacity;
}

// "it needs 1.4 GiB and 0.9 GiB is free ("embed" holds 3.1 GiB)."
std::string Shortfall(uint64_t needed, uint64_t capacity, const std::vector<Holding>& holdings) {
  const std::string holders =
      absl::StrJoin(holdings, ", ", [](std::string* out, const Holding& next) {
        absl::StrAppend(out, next.is_secret ? "another model" : Quoted(next.model), " holds ",
                        FormatBytes(next.bytes));
      });
  return absl::StrCat("it needs ", FormatBytes(needed), " and ",
                      FormatBytes(Free(capacity, holdings)), " is free",
                      holders.empty() ? "" : " (" + holders + ")", ".");
}

class Placer {
 public:
  explicit Placer(const PlacementProblem& problem) : problem_(problem) {}

  absl::StatusOr<Chips> Place() const {
    if (!problem_.pinned.empty()) {
      BERTH_RETURN_IF_ERROR(Check(problem_.pinned));
      return problem_.pinned;
    }
    if (!problem_.previous.empty() && Check(problem_.previous).ok()) return problem_.previous;

    Chips order = problem_.allowed;
    std::ranges::stable_sort(order, {}, [&](size_t chip) { return Cost({chip}); });
    std::optional<Chips> best;
    absl::Status refusal;
    for (const size_t first : order) {
      const Chips chips = Grow(first, order);
      const absl::Status status = Check(chips);
      if (status.ok() && (!best || Cost(chips) < Cost(*best))) best = chips;
      // Lack of room is the reason that an operator can do most about.
      if (refusal.ok() ||
          (absl::IsResourceExhausted(status) && !absl::IsResourceExhausted(refusal))) {
        refusal = status;
      }
    }
    if (best) return *best;
    return refusal.ok()
               ? Refuse(absl::StatusCode::kFailedPrecondition, "any chip", "there is none.")
               : refusal;
  }

 private:
  template <typename... Parts>
  absl::Status Refuse(absl::StatusCode code, std::string_view where, const Parts&... why) const {
    return Error(code, "cannot load ", Quoted(problem_.model), " on ", where, ": ", why...);
  }

  // Lower is better: the other models in the same reset domains, then the bytes free.
  std::pair<size_t, double> Cost(const Chips& chips) const {
    std::set<std::string_view> neighbours;
    double free = 0;
    for (const size_t index : chips) {
      const PlacementProblem::Chip& chip = problem_.chips[index];
      free += static_cast<double>(Free(chip.memory_bytes, chip.holdings));
      for (const PlacementProblem::Chip& other : problem_.chips) {
        if (other.domain != chip.domain) continue;
        for (const Holding& holding : other.holdings) neighbours.insert(holding.model);
      }
    }
    return {neighbours.size(), -free};
  }

  // Adds linked chips to `first`, the best that fits each logical chip in turn. Where
  // none fits it takes one that does not, so that Check() can say why.
  Chips Grow(size_t first, const Chips& order) const {
    Chips chips = {first};
    while (chips.size() < problem_.chip_count) {
      const auto can_join = [&](size_t chip) {
        return problem_.are_linked(first, chip) && std::ranges::count(chips, chip) == 0;
      };
      auto next = std::ranges::find_if(
          order, [&](size_t chip) { return can_join(chip) && Fit(chips.size(), chip).ok(); });
      if (next == order.end()) next = std::ranges::find_if(order, can_join);
      if (next == order.end()) break;
      chips.push_back(*next);
    }
    return chips;
  }

  absl::StatusOr<uint64_t> Fit(size_t logical, size_t index) const {
    const PlacementProblem::Chip& chip = problem_.chips[index];
    if (!chip.unavailable.empty()) {
      return Refuse(absl::StatusCode::kFailedPrecondition, chip.id, "the chip is ",
                    chip.unavailable, ". See `berth health`.");
    }
    const absl::StatusOr<uint64_t> bytes = problem_.measure(logical, index);
    if (!bytes.ok()) return Refuse(bytes.status().code(), chip.id, bytes.status().message());
    if (*bytes <= Free(chip.memory_bytes, chip.holdings)) return bytes;
    return Refuse(absl::StatusCode::kResourceExhausted, chip.id,
                  Shortfall(*bytes, chip.memory_bytes, chip.holdings),
                  chip.holdings.empty() ? " Choose" : " Unload a model, choose",
                  " another chip, load with fewer --kv-tokens, or compile with smaller --weights.");
  }

  absl::Status Check(const Chips& chips) const {
    const std::string where = absl::StrJoin(
        chips, ",", [&](std::string* out, size_t chip) { *out += problem_.chips[chip].id; });
    const auto is_linked = [&](size_t chip) {
      return chip == chips[0] || problem_.are_linked(chips[0], chip);
    };
    if (chips.size() != problem_.chip_count || !std::ranges::all_of(chips, is_linked)) {
      return Refuse(absl::StatusCode::kInvalidArgument, where, "it is compiled for ",
                    problem_.chip_count == 1 ? "one chip"
                                             : absl::StrCat(problem_.chip_count, " linked chips"),
                    ". See `berth devices`.");
    }
    uint64_t total = 0;
    for (size_t logical = 0; logical < chips.size(); ++logical) {
      BERTH_ASSIGN_OR_RETURN(const uint64_t bytes, Fit(logical, chips[logical]));
      total = SaturatingAdd(total, bytes);
    }
    const auto& quota = problem_.quota;
    if (!quota || total <= Free(quota->bytes, quota->holdings)) return absl::OkStatus();
    return Refuse(absl::StatusCode::kResourceExhausted,
                  "the virtual device " + Quoted(quota->virtual_device), "of its quota of ",
                  FormatBytes(quota->bytes), ", ", Shortfall(total, quota->bytes, quota->holdings),
                  " Unload a model, or load with fewer --kv-tokens.");
  }

  const PlacementProblem& problem_;
};

}  // namespace

absl::StatusOr<std::vector<size_t>> Place(const PlacementProblem& problem) {
  return Placer(problem).Place();
}

}  // namespace berth
