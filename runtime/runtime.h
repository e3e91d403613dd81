#ifndef BERTH_RUNTIME_RUNTIME_H_
#define BERTH_RUNTIME_RUNTIME_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "executor/answer.h"
#include "runtime/options.h"
#include "runtime/reports.h"
#include "runtime/requests.h"
#include "runtime/timeline.h"

namespace berth {

class Driver;

// All of Berth but its protocols: the chips of one node and the models on them.
//
// It recovers from faults by itself, and requests go on from their last token. With a
// state folder, a change is on disk before its call returns. Thread-safe.
class Runtime {
 public:
  // Opens the drivers, and returns once the stored models are ready or failed. It does without one
  // that is unavailable on this host, unless that leaves none.
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(const RuntimeOptions& options);
  // With these drivers, and not those of the options.
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(
      const RuntimeOptions& options, std::vector<std::unique_ptr<Driver>> drivers,
      std::vector<UnavailableDriver> unavailable = {});
  // Requests that are left fail. No other call may be running.
  ~Runtime();

  // Returns when the model is ready, and any that it replaces has been freed. A
  // failed replacement leaves, or puts back, the old model.
  absl::Status Load(const LoadRequest& request);
  // Refuses new requests, lets the others finish, and returns when the memory is free.
  absl::Status Unload(const std::string& name, const Scope& scope = {});
  absl::StatusOr<ModelSignature> Describe(const std::string& model, const Scope& scope = {}) const;

  // These return at once. Read the Answer for the result, or cancel it.
  absl::StatusOr<std::shared_ptr<Answer>> Generate(const std::string& model,
                                                   const GenerateRequest& request,
                                                   const Scope& scope = {});
  absl::StatusOr<std::shared_ptr<Answer>> Infer(const std::string& model,
                                                std::span<const HostTensor> inputs,
                                                Urgency urgency = {}, const Scope& scope = {});
  // The answer has one output, of f32.
  absl::StatusOr<std::shared_ptr<Answer>> Embed(const std::string& model,
                                                const EmbedRequest& request,
                                                const Scope& scope = {});

  // An exclusive one is refused while any of its chips has a model, memory that a model has yet
  // to give back, or another virtual device.
  absl::Status CreateVirtualDevice(const VirtualDevice& device);
  absl::Status NamePod(const std::string& virtual_device, const std::string& pod);
  absl::Status DeleteVirtualDevice(const std::string& name);

  // A target is a chip, a reset domain or a device.
  // Closes it to new models.
  absl::Status Cordon(const std::string& target);
  // Cordons it and clears it. Models that cannot move are suspended until Uncordon().
  absl::Status Drain(const std::string& target);
  absl::Status Uncordon(const std::string& target);
  // Resets its domain, refills the budget, and succeeds only if chips and models come back.
  absl::Status Reset(const std::string& target);
  absl::Status InjectFault(const std::string& chip, const std::string& kind,
                           uint32_t after_jobs = 0);

  // Adds an event of the caller's own.
  void Note(std::string_view kind, std::string_view subject, std::string_view message);

  std::vector<ModelReport> Models() const;
  std::vector<ChipReport> Health() const;
  std::vector<DeviceReport> Devices() const;
  std::vector<UnavailableDriver> UnavailableDrivers() const;
  std::vector<VirtualDevice> VirtualDevices() const;
  // If there is none after `sequence`, it waits up to `patience` for one.
  std::vector<Event> EventsAfter(uint64_t sequence, std::chrono::milliseconds patience = {}) const;
  std::vector<TimelineEntry> RecentJobs() const;

  // Refuses all new work, and lets requests finish for up to `timeout`. The stored
  // state keeps its models.
  void Shutdown(std::chrono::milliseconds timeout);

 private:
  struct Parts;
  explicit Runtime(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_RUNTIME_H_
