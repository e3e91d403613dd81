#include "server/kubelet/leases.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/kubelet/options.h"

namespace berth::kubelet {
namespace {

bool Overlap(const Ids& left, const Ids& right) {
  return std::ranges::any_of(left, [&](const std::string& id) { return right.contains(id); });
}

}  // namespace

absl::Status Leases::Restore(const std::vector<Lease>& leases, Time now) {
  absl::Status status;
  for (const Lease& lease : leases) {
    entries_.push_back({.lease = lease, .changed = now, .has_started = true});
    // The server may have died halfway through either.
    if (!lease.is_open) status.Update(provisioner_.Close(lease));
  }
  for (const Lease& lease : leases) {
    if (lease.is_open) status.Update(provisioner_.Open(lease));
  }
  return status;
}

absl::StatusOr<std::string> Leases::Allocate(const Ids& ids, const Ids& chips, Time now) {
  // Kubelet allocates for all of a pod's containers before it starts any. So a lease that has
  // been used is an earlier pod's, and one that has not may be an init container's of this one.
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (!Overlap(next->lease.chips, chips) ||
        !(next->has_started || provisioner_.HasBeenCalled(next->lease))) {
      ++next;
      continue;
    }
    next->has_started = true;
    BERTH_RETURN_IF_ERROR(Close(*next));
    provisioner_.RemoveFolder(next->lease);
    next = entries_.erase(next);
  }
  auto entry = std::ranges::find(entries_, ids, [](const Entry& one) { return one.lease.ids; });
  if (entry == entries_.end())
    entry = entries_.insert(entry, Entry{{provisioner_.NewName(), ids, chips}});
  BERTH_RETURN_IF_ERROR(Open(*entry, now));
  return entry->lease.name;
}

absl::Status Leases::Start(const Ids& ids, Time now) {
  for (Entry& entry : entries_) {
    if (entry.lease.ids != ids) continue;
    entry.has_started = true;
    return Open(entry, now);
  }
  return Error(absl::StatusCode::kNotFound, "Berth has no record of giving out ",
               absl::StrJoin(ids, ","),
               ". Delete the pod, so that a new one gets its chips afresh.");
}

absl::Status Leases::Open(Entry& entry, Time now) {
  for (Entry& other : entries_) {
    if (&other != &entry && Overlap(other.lease.chips, entry.lease.chips))
      BERTH_RETURN_IF_ERROR(Close(other));
  }
  entry.changed = now;
  entry.was_listed = false;
  entry.absent_since.reset();
  entry.lease.is_open = true;
  // The record comes first, so that no crash leaves a virtual device without one.
  absl::Status status = Save();
  if (status.ok()) status = provisioner_.Open(entry.lease);
  if (!status.ok()) Close(entry).IgnoreError();
  return status;
}

absl::Status Leases::Close(Entry& entry) {
  if (!entry.lease.is_open) return absl::OkStatus();
  entry.has_started |= provisioner_.HasBeenCalled(entry.lease);
  BERTH_RETURN_IF_ERROR(provisioner_.Close(entry.lease));
  entry.lease.is_open = false;
  return Save();
}

absl::Status Leases::Review(const Pods& pods, Time asked) {
  absl::Status status;
  for (Entry& entry : entries_) {
    // An answer from before an allocation is about the pod that had the chips then.
    if (asked >= entry.changed) status.Update(Review(entry, pods, asked));
  }
  const size_t forgotten = std::erase_if(entries_, [&](const Entry& entry) {
    if (entry.lease.is_open || asked - entry.absent_since.value_or(asked) < kFolderPatience)
      return false;
    provisioner_.RemoveFolder(entry.lease);
    return true;
  });
  if (forgotten > 0) status.Update(Save());
  return status;
}

absl::Status Leases::Review(Entry& entry, const Pods& pods, Time asked) {
  const auto is_listed = [&](const std::string& id) { return pods.contains(id); };
  const auto listed = std::ranges::find_if(entry.lease.ids, is_listed);
  if (listed == entry.lease.ids.end()) {
    entry.absent_since = entry.absent_since.value_or(asked);
    const bool is_gone =
        asked - *entry.absent_since >= (entry.was_listed ? kAbsencePatience : kArrivalPatience);
    return is_gone ? Close(entry) : absl::OkStatus();
  }
  const auto is_in_the_way = [&](const Entry& other) {
    return other.lease.is_open && Overlap(other.lease.chips, entry.lease.chips);
  };
  if (!entry.lease.is_open) {
    if (!std::ranges::all_of(entry.lease.ids, is_listed) ||
        std::ranges::any_of(entries_, is_in_the_way))
      return absl::OkStatus();
    // Its pod was not gone after all.
    BERTH_RETURN_IF_ERROR(Open(entry, asked));
  }
  entry.was_listed = true;
  entry.absent_since.reset();
  BERTH_RETURN_IF_ERROR(provisioner_.Open(entry.lease));
  provisioner_.NamePod(entry.lease, pods.at(*listed));
  return absl::OkStatus();
}

void Leases::LoseContact() {
  for (Entry& entry : entries_) {
    entry.was_listed = false;
    if (entry.lease.is_open) entry.absent_since.reset();
  }
}

bool Leases::IsTakenOtherwise(const Offer& offer) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    const Lease& lease = entry.lease;
    return lease.is_open && Overlap(lease.chips, offer.chips) && !lease.ids.contains(offer.id);
  });
}

absl::Status Leases::Save() {
  std::vector<Lease> leases;
  for (const Entry& entry : entries_) leases.push_back(entry.lease);
  return provisioner_.Save(leases);
}

}  // namespace berth::kubelet
