#ifndef BERTH_SERVER_DRA_CLAIMS_H_
#define BERTH_SERVER_DRA_CLAIMS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/dra/api_server.h"
#include "server/kubelet/leases.h"

namespace berth::dra {

// The claims that are prepared on this node. Each is a lease, whose one id is
// "NAMESPACE/NAME/UID", and a CDI file that tells the container runtime to mount its sockets. No
// two share a chip. A call that has failed may be repeated. Not thread-safe.
class Claims {
 public:
  Claims(kubelet::Provisioner& provisioner, const Options& options)
      : provisioner_(provisioner), options_(options) {}

  // The device in the claim's CDI file.
  static std::string CdiId(const ClaimId& claim);

  // Takes over an earlier server's.
  absl::Status Restore(std::vector<kubelet::Lease> leases);

  // The scheduler never gives a chip out twice, so another claim on one of these chips is over,
  // and is released first. A claim that has these chips already keeps its models.
  absl::Status Prepare(const ClaimId& claim, const kubelet::Ids& chips, const std::string& pod);
  // Unloads its models and removes its sockets. An unknown claim is no error.
  absl::Status Release(const ClaimId& claim);

  bool Has(const ClaimId& claim) const;
  std::vector<ClaimId> List() const;

 private:
  absl::Status Open(const kubelet::Lease& lease);
  absl::Status Remove(size_t index);
  std::filesystem::path CdiFile(const kubelet::Lease& lease) const;

  kubelet::Provisioner& provisioner_;
  const Options& options_;
  std::vector<kubelet::Lease> leases_;
};

}  // namespace berth::dra

#endif  // BERTH_SERVER_DRA_CLAIMS_H_
