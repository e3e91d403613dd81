// Finds chips for a new replica: it puts the node's state to Place() as a problem.

#ifndef BERTH_RUNTIME_CONTROL_SITE_H_
#define BERTH_RUNTIME_CONTROL_SITE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/control/survey.h"

namespace berth::control {

struct Site {
  Chips chips;
  std::vector<uint64_t> bytes;  // For each of `chips`.
  // One of `chips` whose device has not measured the calbin. Until then it counts as taking
  // nothing, so only the drivers of chips that would be chosen are ever asked.
  std::optional<ChipIndex> unmeasured;
  // It fits only once memory that is being freed has come back.
  bool must_wait = false;
};

struct SiteQuery {
  bool is_helper = false;
  // Refuses chips that cannot start on it now, which are otherwise the second choice.
  bool must_be_ready = false;
  // Versions whose memory counts as free, on the chips and in the quota.
  std::vector<const ModelVersion*> leaving;
  // Only the quota counts that memory as free.
  bool leaves_quota_only = false;
  // Other replicas of the same model, which count as if they were there already.
  std::span<const Site> planned;
};

// A model's replicas never share a chip, and share a reset domain only if nothing else fits.
// The version's calbin must be open. An error is fit for the version's owner to read: it names no
// model of another's.
absl::StatusOr<Site> FindSite(Survey& survey, const ModelVersion& version, const SiteQuery& query);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_SITE_H_
