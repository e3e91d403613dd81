#ifndef BERTH_RUNTIME_CONTROL_CALLS_H_
#define BERTH_RUNTIME_CONTROL_CALLS_H_

#include <atomic>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "runtime/controller.h"

namespace berth {

// The calls that change what is wanted of a node. Each checks its change, stores it, hands it to
// the controller, and waits for the result. runtime.h has their contracts. Thread-safe.
class ControlCalls {
 public:
  // `controller` must outlive it.
  explicit ControlCalls(Controller& controller) : controller_(controller) {}

  // In model_calls.cc.
  absl::Status Load(const LoadRequest& request, const Wait& wait);
  absl::StatusOr<LoadForecast> Forecast(const LoadRequest& request);
  absl::Status Rollback(const RollbackRequest& request, const Wait& wait);
  absl::Status Unload(const std::string& name, const Scope& scope, const Wait& wait,
                      const std::string& if_digest);
  // Refuses all further loads and unloads.
  void Close() { is_closed_ = true; }

  // In node_calls.cc.
  absl::Status CreateVirtualDevice(VirtualDevice device);
  absl::Status ChangeVirtualDevice(const VirtualDevice& device);
  absl::Status SetLabels(const std::string& virtual_device, const Labels& labels);
  absl::Status DeleteVirtualDevice(const std::string& name);
  absl::Status Cordon(const std::string& target);
  absl::Status Drain(const std::string& target, const Wait& wait);
  absl::Status Uncordon(const std::string& target, const Wait& wait);
  absl::Status Reset(const std::string& target, const Scope& scope, const Wait& wait);
  // The chips that Reset() is about.
  absl::StatusOr<Chips> ChipsToReset(const std::string& target) const;
  absl::Status InjectFault(const std::string& chip, const std::string& kind, uint32_t after_jobs);

 private:
  struct Started {
    std::shared_ptr<Servable> servable;
    control::VersionId version{};
    std::optional<control::VersionId> predecessor;
  };

  // Waits until the name has no load or unload under way.
  absl::Status AwaitTurn(const std::string& name, const Scope& scope, const Wait& wait) const;
  // The servable is null if another call took the name meanwhile.
  absl::StatusOr<Started> StartLoad(const LoadRequest& request);
  // Opens the calbin, and makes the checks that must come before the old model gives way.
  absl::StatusOr<std::shared_ptr<Servable>> OpenChecked(const ModelSpec& spec, const Servable* old);
  // It asks the drivers, and fails only if one cannot answer.
  absl::StatusOr<LoadForecast> Foresee(Servable& servable);
  void KeepForRollback(const Servable& old, const std::string& new_digest);
  void DeleteForgottenCalbins();

  absl::StatusOr<Chips> ChangeCordons(const std::string& target, std::string_view event,
                                      const std::function<void(berth::Cordon&)>& change);
  // Waits until each has been tried, and has come back or stopped again.
  absl::Status AwaitRetries(const std::vector<control::VersionId>& versions, const Wait& wait);
  void Note(std::string_view kind, const VirtualDevice& device, std::string message);

  Controller& controller_;
  // Held from a change's check until the controller has it, and so through its write to disk. It is
  // never held while waiting for a chip. Taken before any other lock.
  Mutex change_mutex_;
  Mutex history_mutex_;  // For the kept calbins. Only the controller's lock is taken after it.
  std::atomic<bool> is_closed_ = false;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CONTROL_CALLS_H_
