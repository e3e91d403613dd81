#include "server/dra/claims.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/status.h"
#include "server/proxy/pod_sockets.h"

namespace berth::dra {
namespace {

using kubelet::Ids;
using kubelet::Lease;

std::string CdiKind() { return absl::StrCat(kDriverName, "/claim"); }

Ids IdsOf(const ClaimId& claim) { return {claim.space + "/" + claim.name + "/" + claim.uid}; }

ClaimId ClaimOf(const Lease& lease) {
  std::vector<std::string> parts = absl::StrSplit(absl::StrJoin(lease.ids, ""), '/');
  parts.resize(3);
  return {parts[0], parts[1], parts[2]};
}

}  // namespace

std::string Claims::CdiId(const ClaimId& claim) { return CdiKind() + "=" + claim.uid; }

absl::Status Claims::Restore(std::vector<Lease> leases) {
  leases_ = std::move(leases);
  absl::Status status;
  // The server may have died halfway through removing one. CDI files are lost in a reboot.
  for (size_t index = leases_.size(); index-- > 0;)
    status.Update(leases_[index].is_open ? Open(leases_[index]) : Remove(index));
  return status;
}

absl::Status Claims::Prepare(const ClaimId& claim, const Ids& chips, const std::string& pod) {
  const Ids ids = IdsOf(claim);
  for (size_t index = leases_.size(); index-- > 0;) {
    const Lease& lease = leases_[index];
    if (lease.is_open && lease.ids == ids && lease.chips == chips) continue;
    if (lease.ids == ids ||
        std::ranges::any_of(chips, [&](const auto& chip) { return lease.chips.contains(chip); }))
      BERTH_RETURN_IF_ERROR(Remove(index));
  }
  auto lease = std::ranges::find(leases_, ids, &Lease::ids);
  const bool is_new = lease == leases_.end();
  if (is_new) lease = leases_.insert(lease, {provisioner_.NewName(), ids, chips, true});
  // The record comes first, so that no crash leaves a virtual device without one.
  absl::Status status = provisioner_.Save(leases_);
  if (status.ok()) status = Open(*lease);
  if (status.ok()) provisioner_.NamePod(*lease, pod);
  if (!status.ok() && is_new) Remove(leases_.size() - 1).IgnoreError();
  return status;
}

absl::Status Claims::Release(const ClaimId& claim) {
  const auto lease = std::ranges::find(leases_, IdsOf(claim), &Lease::ids);
  return lease == leases_.end() ? absl::OkStatus() : Remove(lease - leases_.begin());
}

bool Claims::Has(const ClaimId& claim) const {
  return std::ranges::count(leases_, IdsOf(claim), &Lease::ids) > 0;
}

std::vector<ClaimId> Claims::List() const {
  std::vector<ClaimId> claims;
  std::ranges::transform(leases_, std::back_inserter(claims), ClaimOf);
  return claims;
}

absl::Status Claims::Open(const Lease& lease) {
  BERTH_RETURN_IF_ERROR(provisioner_.Open(lease));
  // A folder, and not its sockets, so that those of the next server appear in it.
  const std::filesystem::path inside = "/run/berth/" + lease.name;
  nlohmann::json device = {{"name", ClaimOf(lease).uid}};
  device["containerEdits"]["env"] = {"BERTH_ADDRESS=unix:" + (inside / kPodAdminSocket).native(),
                                     "BERTH_CHIPS=" + absl::StrJoin(lease.chips, ",")};
  device["containerEdits"]["mounts"].push_back({{"hostPath", options_.claims_folder / lease.name},
                                                {"containerPath", inside},
                                                {"options", {"bind", "ro", "nosuid", "nodev"}}});
  nlohmann::json file = {{"cdiVersion", "0.5.0"}, {"kind", CdiKind()}};
  file["devices"].push_back(device);
  BERTH_RETURN_IF_ERROR(CreateFolders(options_.cdi_folder));
  return WriteFile(CdiFile(lease),
                   file.dump(1, ' ', false, nlohmann::json::error_handler_t::replace));
}

absl::Status Claims::Remove(size_t index) {
  Lease& lease = leases_[index];
  lease.is_open = false;
  std::error_code ignored;
  std::filesystem::remove(CdiFile(lease), ignored);
  BERTH_RETURN_IF_ERROR(provisioner_.Close(lease));
  provisioner_.RemoveFolder(lease);
  leases_.erase(leases_.begin() + static_cast<ptrdiff_t>(index));
  return provisioner_.Save(leases_);
}

std::filesystem::path Claims::CdiFile(const Lease& lease) const {
  return options_.cdi_folder / ("berth-" + lease.name + ".json");
}

}  // namespace berth::dra
