#include "runtime/replica_choice.h"

#include <algorithm>
#include <tuple>

namespace berth {
namespace {

// How many more unfinished requests a replica may have than the least busy one, and still get a
// request for the sake of its prefix.
constexpr size_t kMostExtraRequests = 2;

}  // namespace

bool AreInterchangeable(const ModelSpec& left, const ModelSpec& right) {
  return left.digest == right.digest && left.kv_tokens == right.kv_tokens &&
         left.holds_answers == right.holds_answers;
}

std::vector<std::shared_ptr<Servable>> OpenReplicas(const control::NodeState& node,
                                                    const Servables& servables,
                                                    const std::string& name, bool takes_any) {
  std::vector<std::shared_ptr<Servable>> well;
  std::vector<std::shared_ptr<Servable>> others;
  for (const control::ModelVersion* version : node.ReplicasOf(name)) {
    const auto servable = servables.find(version->id);
    if (!version->takes_requests() || servable == servables.end()) continue;
    const bool is_well = version->ShownState() == ModelState::kReady &&
                         !servable->second->executor().load().is_suspect;
    (is_well ? well : others).push_back(servable->second);
  }
  return well.empty() && takes_any ? others : well;
}

Servable& ChooseReplica(const std::vector<std::shared_ptr<Servable>>& replicas,
                        const Request& request) {
  if (!replicas[0]->spec().has_siblings() && replicas.size() == 1) return *replicas[0];
  const PrefixHints::Chain chain = PrefixHints::ChainOf(
      request, replicas[0]->interface().calbin()->manifest().decoder().page_length());
  std::vector<size_t> loads;
  loads.reserve(replicas.size());
  for (const auto& replica : replicas) loads.push_back(replica->executor().load().requests());
  const size_t most = std::ranges::min(loads) + kMostExtraRequests;
  const auto cost = [&](size_t i) {
    return std::tuple(loads[i] > most, chain.size() - replicas[i]->prefixes.PagesOf(chain),
                      loads[i]);
  };
  size_t best = 0;
  for (size_t i = 1; i < replicas.size(); ++i) {
    if (cost(i) < cost(best)) best = i;
  }
  replicas[best]->prefixes.Add(chain);
  return *replicas[best];
}

}  // namespace berth
