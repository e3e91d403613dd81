// Which pod has which chips. No I/O.
//
// Kubelet never says whom an allocation is for, or when it has ended. So a lease is known by its
// device ids, and ends when kubelet gives one of them out again, or stops listing them.

#ifndef BERTH_SERVER_KUBELET_LEASES_H_
#define BERTH_SERVER_KUBELET_LEASES_H_

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/kubelet/offers.h"

namespace berth::kubelet {

struct Lease {
  std::string name;  // Of its folder, its virtual device and its owner.
  Ids ids;
  Ids chips;
  // Else it is only an empty folder, which a container may have mounted or be about to.
  bool is_open = false;
};

// Creates and removes what a lease gives its pod. A call that has failed may be repeated.
class Provisioner {
 public:
  virtual ~Provisioner() = default;

  virtual std::string NewName() = 0;
  // Gives it its folder, its virtual device and its sockets, where it lacks them.
  virtual absl::Status Open(const Lease& lease) = 0;
  // Takes away its sockets, models, uploads and virtual device.
  virtual absl::Status Close(const Lease& lease) = 0;
  virtual void RemoveFolder(const Lease& lease) = 0;
  virtual bool HasBeenCalled(const Lease& lease) = 0;
  virtual void NamePod(const Lease& lease, const std::string& pod) = 0;
  virtual absl::Status Save(const std::vector<Lease>& leases) = 0;
};

// No two open leases share a chip. Not thread-safe.
class Leases {
 public:
  using Time = std::chrono::steady_clock::time_point;
  // Device id to "NAMESPACE/NAME".
  using Pods = std::map<std::string, std::string>;

  explicit Leases(Provisioner& provisioner) : provisioner_(provisioner) {}

  // Takes over an earlier server's.
  absl::Status Restore(const std::vector<Lease>& leases, Time now);

  // Returns the name of a lease that holds nothing of an earlier pod's.
  absl::StatusOr<std::string> Allocate(const Ids& ids, const Ids& chips, Time now);
  // A container with these devices is about to start.
  absl::Status Start(const Ids& ids, Time now);

  // `pods` is kubelet's answer to a question that was asked at `asked`.
  absl::Status Review(const Pods& pods, Time asked);
  // Kubelet did not answer, or is another process now.
  void LoseContact();

  // Whether a pod has some of its chips under other ids, as after a change of --allocate-by.
  bool IsTakenOtherwise(const Offer& offer) const;

 private:
  struct Entry {
    Lease lease;
    Time changed;
    bool has_started = false;
    bool was_listed = false;  // Since contact was last lost.
    std::optional<Time> absent_since;
  };

  absl::Status Open(Entry& entry, Time now);
  absl::Status Close(Entry& entry);
  absl::Status Review(Entry& entry, const Pods& pods, Time asked);
  absl::Status Save();

  Provisioner& provisioner_;
  std::vector<Entry> entries_;
};

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_LEASES_H_
