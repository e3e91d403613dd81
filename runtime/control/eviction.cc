#include "runtime/control/eviction.h"

#include <algorithm>

#include "base/status.h"

namespace berth::control {

std::vector<const ModelVersion*> Evictable(const NodeState& node, const ModelVersion& version) {
  std::vector<const ModelVersion*> found;
  for (const auto& [id, other] : node.versions()) {
    const ModelSpec& spec = other.spec;
    if (!spec.is_on_demand || !other.takes_requests() || !spec.pinned_chips.empty() ||
        spec.name == version.spec.name || other.Newest(/*is_helper=*/false) == nullptr)
      continue;
    const auto device = node.virtual_devices().find(spec.virtual_device);
    if (device == node.virtual_devices().end() || device->second.reserved_bytes == 0)
      found.push_back(&other);
  }
  std::ranges::stable_sort(found, {}, [](const ModelVersion* one) {
    return std::pair(one->idle_since.value_or(Instant::max()), one->wanted_since);
  });
  return found;
}

absl::StatusOr<std::vector<Site>> ForeseeLoad(
    Survey& survey, const ModelSpec& spec, CalbinShape shape,
    const std::map<std::string, Measurement>& measurements) {
  const NodeState& node = survey.node();
  std::vector<Site> sites;
  SiteQuery query;
  const uint32_t count = spec.replicas + (spec.assist_chip.empty() ? 0 : 1);
  for (uint32_t index = 0; index < count && (sites.empty() || !sites.back().unmeasured); ++index) {
    query.is_helper = index == spec.replicas;
    query.planned = sites;
    const ModelVersion version = {
        .spec = index == 0 || query.is_helper ? spec : spec.ForFollower(index),
        .shape = shape,
        .measurements = measurements};
    absl::StatusOr<Site> site =
        index == 0 ? FindSite(survey, version, query) : absl::ResourceExhaustedError("");
    // Each replica takes the place of an old one, and those that are left over go at once.
    for (const ModelVersion* old : node.ReplicasOf(spec.name)) {
      if (old->spec.replica == index || (index == 1 && old->spec.replica >= spec.replicas))
        query.leaving.push_back(old);
    }
    if (absl::IsResourceExhausted(site.status())) site = FindSite(survey, version, query);
    if (absl::IsResourceExhausted(site.status())) {
      std::ranges::copy(Evictable(node, version), std::back_inserter(query.leaving));
      site = FindSite(survey, version, query);
    }
    if (index > 0)
      site = Annotate(std::move(site), query.is_helper
                                           ? "its helper"
                                           : absl::StrCat("replica ", index + 1, " of ", count));
    BERTH_ASSIGN_OR_RETURN(Site found, std::move(site));
    sites.push_back(std::move(found));
  }
  return sites;
}

}  // namespace berth::control
