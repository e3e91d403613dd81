#ifndef BERTH_SERVER_KUBELET_TROUBLES_H_
#define BERTH_SERVER_KUBELET_TROUBLES_H_

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "runtime/runtime.h"

namespace berth::kubelet {

// Turns the outcomes of repeated calls into events: one for a trouble, however long it lasts.
// Thread-safe.
class Troubles {
 public:
  explicit Troubles(Runtime& runtime) : runtime_(runtime) {}

  void Tell(const std::string& subject, const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(last_[subject], status) == status || status.ok()) return;
    runtime_.Note(
        {.kind = "kubelet_trouble", .subject = subject, .message = std::string(status.message())});
  }

 private:
  Runtime& runtime_;
  std::mutex mutex_;
  std::map<std::string, absl::Status> last_;  // Guarded by mutex_.
};

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_TROUBLES_H_
