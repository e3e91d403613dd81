#include "runtime/control/placement.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::control {
namespace {

// "it needs 1.4 GiB and 0.9 GiB is free ("embed" holds 3.1 GiB)."
std::string Shortfall(uint64_t needed, uint64_t free, const std::string& holders) {
  return absl::StrCat("it needs ", FormatBytes(needed), " and ", FormatBytes(free), " is free",
                      holders.empty() ? "" : " (" + holders + ")", ".");
}

class Placer {
 public:
  Placer(const Topology& topology, const PlacementProblem& problem)
      : topology_(topology), problem_(problem) {}

  absl::StatusOr<Chips> Place() const {
    if (!problem_.pinned.empty()) {
      BERTH_RETURN_IF_ERROR(Check(problem_.pinned));
      return problem_.pinned;
    }
    if (!problem_.previous.empty() && Check(problem_.previous).ok()) return problem_.previous;

    Chips order = problem_.allowed;
    std::ranges::stable_sort(order, {}, [&](ChipIndex chip) { return Cost({chip}); });
    std::optional<Chips> best;
    absl::Status refusal;
    for (const ChipIndex first : order) {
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
    std::set<std::string_view> domains;
    size_t neighbours = 0;
    double free = 0;
    for (const ChipIndex chip : chips) {
      free += static_cast<double>(problem_.chips[chip].free_bytes);
      if (domains.insert(topology_.DomainName(chip)).second)
        neighbours += problem_.chips[chip].neighbours;
    }
    return {neighbours, -free};
  }

  bool MayShare(ChipIndex left, ChipIndex right) const {
    return !problem_.needs_links || topology_.AreLinked(left, right);
  }

  // Adds linked chips to `first`, the best that fits each logical chip in turn. Where
  // none fits it takes one that does not, so that Check() can say why.
  Chips Grow(ChipIndex first, const Chips& order) const {
    Chips chips = {first};
    while (chips.size() < problem_.chip_count) {
      const auto can_join = [&](ChipIndex chip) {
        return MayShare(first, chip) && std::ranges::count(chips, chip) == 0;
      };
      auto next = std::ranges::find_if(
          order, [&](ChipIndex chip) { return can_join(chip) && Fit(chips.size(), chip).ok(); });
      if (next == order.end()) next = std::ranges::find_if(order, can_join);
      if (next == order.end()) break;
      chips.push_back(*next);
    }
    return chips;
  }

  absl::StatusOr<uint64_t> Fit(size_t logical, ChipIndex index) const {
    const PlacementProblem::Chip& chip = problem_.chips[index];
    const std::string& id = topology_[index].id;
    if (!chip.unavailable.empty()) {
      return Refuse(absl::StatusCode::kFailedPrecondition, id, "the chip is ", chip.unavailable,
                    ". See `berth health`.");
    }
    const absl::StatusOr<uint64_t> bytes = problem_.measure(logical, index);
    if (!bytes.ok()) return Refuse(bytes.status().code(), id, bytes.status().message());
    if (*bytes <= chip.free_bytes) return bytes;
    const std::string holders = problem_.describe_holders(index);
    return Refuse(absl::StatusCode::kResourceExhausted, id,
                  Shortfall(*bytes, chip.free_bytes, holders),
                  holders.empty() ? " Choose" : " Unload a model, choose",
                  " another chip, load with fewer --kv-tokens, or compile with smaller --weights.");
  }

  absl::Status Check(const Chips& chips) const {
    const auto is_linked = [&](ChipIndex chip) {
      return chip == chips[0] || MayShare(chips[0], chip);
    };
    if (chips.size() != problem_.chip_count || !std::ranges::all_of(chips, is_linked)) {
      return Refuse(absl::StatusCode::kInvalidArgument, topology_.Join(chips),
                    "it is compiled for ",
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
    if (!quota || total <= quota->free_bytes) return absl::OkStatus();
    return Refuse(absl::StatusCode::kResourceExhausted,
                  "the virtual device " + Quoted(quota->virtual_device), "of its quota of ",
                  FormatBytes(quota->bytes), ", ",
                  Shortfall(total, quota->free_bytes, problem_.describe_holders(std::nullopt)),
                  " Unload a model, or load with fewer --kv-tokens.");
  }

  const Topology& topology_;
  const PlacementProblem& problem_;
};

}  // namespace

absl::StatusOr<Chips> Place(const Topology& topology, const PlacementProblem& problem) {
  return Placer(topology, problem).Place();
}

}  // namespace berth::control
