#include "runtime/control/model_version.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::control {

const Replica* ModelVersion::Newest(bool is_helper) const {
  const Replica* newest = nullptr;
  for (const Replica& replica : replicas) {
    if (replica.is_helper() == is_helper && !replica.is_abandoned()) newest = &replica;
  }
  return newest;
}

const Replica* ModelVersion::Attached(bool is_helper) const {
  for (const Replica& replica : replicas) {
    if (replica.is_helper() == is_helper && replica.is_attached()) return &replica;
  }
  return nullptr;
}

const Replica& ModelVersion::Get(ReplicaId replica) const {
  const auto found = std::ranges::find(replicas, replica, &Replica::id);
  CHECK(found != replicas.end());
  return *found;
}

ModelState ModelVersion::ShownState() const {
  using enum ModelState;
  if (role == Role::kRetiring) return intake == Intake::kClosing ? kDraining : kUnloading;
  if (role == Role::kCurrent && shape && (is_asleep() || is_being_evicted())) return kStandby;
  if (role == Role::kCandidate || ((is_waking || (is_new && spec.replica > 0)) && !is_stopped())) {
    const Replica* replica = Newest(/*is_helper=*/false);
    if (replica == nullptr) return kValidating;
    const Replica::State state = replica->state();
    return state == Replica::State::kReserved || state == Replica::State::kLoading ? kConfiguring
                                                                                   : kWarming;
  }
  if (is_stopped()) return is_returning ? kRecovering : is_suspended ? kSuspended : kFailed;
  if (intake != Intake::kOpen) return kDraining;
  const Replica* attached = Attached(/*is_helper=*/false);
  return attached != nullptr && attached->state() == Replica::State::kServing ? kReady
                                                                              : kRecovering;
}

absl::Status ModelVersion::Unavailability() const {
  return Error(absl::StatusCode::kUnavailable, "the model ", Quoted(spec.own_name()), " is ",
               NameOf(ShownState()), failure.ok() ? "" : ": ", failure.message());
}

}  // namespace berth::control
