#ifndef BERTH_RUNTIME_RUNTIME_H_
#define BERTH_RUNTIME_RUNTIME_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "diagnosis/profile.h"
#include "diagnosis/report.h"
#include "executor/answer.h"
#include "runtime/options.h"
#include "runtime/reports.h"
#include "runtime/requests.h"
#include "runtime/timeline.h"

namespace berth {

class Driver;

// All of Berth but its protocols: the chips of one node and the models on them.
//
// It recovers from faults by itself, and requests go on from their last token. A model that has
// failed is tried again until it comes back. With a state folder, a change is on disk before its
// call returns, and one that cannot be stored is refused. Thread-safe.
//
// A call with a Scope names a model as its owner does. One without uses ModelReport::name.
class Runtime {
 public:
  // Opens the drivers, and returns once each stored model is ready, has failed, or waits for a chip
  // that is being reset. It does without a driver that is unavailable on this host, unless that
  // leaves none.
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(const RuntimeOptions& options);
  // With these drivers, and not those of the options.
  static absl::StatusOr<std::unique_ptr<Runtime>> Create(
      const RuntimeOptions& options, std::vector<std::unique_ptr<Driver>> drivers,
      std::vector<UnavailableDriver> unavailable = {});
  // Requests that are left fail. No other call may be running.
  ~Runtime();

  // Loads and unloads of one name take turns. All others run side by side.
  // Returns when the model is ready, and any that it replaces has been freed. A
  // failed replacement leaves, or puts back, the old model.
  absl::Status Load(const LoadRequest& request, const Wait& wait = {});
  // Refuses new requests, lets the others finish, and returns when the memory is free. It does not
  // wait for memory that is stuck on a sick chip.
  absl::Status Unload(const std::string& name, const Scope& scope = {}, const Wait& wait = {},
                      const std::string& if_digest = {});
  // Says where Load() would put the model now, and changes nothing.
  absl::StatusOr<LoadForecast> Forecast(const LoadRequest& request);
  // Replaces the model with one of its earlier revisions, and with all of that one's settings.
  absl::Status Rollback(const RollbackRequest& request, const Wait& wait = {});
  // For RuntimeOptions::awaits_stored_models. Fails with the progress so far if the wait ends
  // first.
  absl::Status AwaitStoredModels(const Wait& wait = {}) const;
  absl::StatusOr<ModelSignature> Describe(const std::string& model, const Scope& scope = {}) const;

  // These check and tokenize the request on the calling thread, and wait for nothing. Read the
  // Answer for the result, or cancel it. During a swap in place the checks come later: errors then
  // arrive as the answer's last part, and its prompt_tokens() is known only with its first.
  // Requests() lists it under `id`, or under a new id if that fails IsRequestId().
  absl::StatusOr<std::shared_ptr<Answer>> Generate(const std::string& model,
                                                   const GenerateRequest& request,
                                                   const Scope& scope = {},
                                                   std::string_view id = {});
  absl::StatusOr<std::shared_ptr<Answer>> Infer(const std::string& model,
                                                std::span<const HostTensor> inputs,
                                                Urgency urgency = {}, const Scope& scope = {},
                                                std::string_view id = {});
  // The answer has one output, of f32.
  absl::StatusOr<std::shared_ptr<Answer>> Embed(const std::string& model,
                                                const EmbedRequest& request,
                                                const Scope& scope = {}, std::string_view id = {});
  // The answer has one output, of f32, and the function that reads it. An image is decoded on the
  // calling thread.
  absl::StatusOr<std::shared_ptr<Answer>> Classify(const std::string& model,
                                                   const ClassifyRequest& request,
                                                   const Scope& scope = {},
                                                   std::string_view id = {});

  // An exclusive one is refused while any of its chips has a model, memory that a model has yet
  // to give back, or another virtual device.
  absl::Status CreateVirtualDevice(const VirtualDevice& device);
  // Gives it new settings. It can lose chips or change its owner only while it has no model.
  absl::Status ChangeVirtualDevice(const VirtualDevice& device);
  // Sets these labels, and keeps its others.
  absl::Status SetLabels(const std::string& virtual_device, const Labels& labels);
  absl::Status DeleteVirtualDevice(const std::string& name);

  // A target is a chip, a reset domain or a device.
  // Closes it to new models.
  absl::Status Cordon(const std::string& target);
  // Cordons it and clears it. Models that cannot move are suspended until Uncordon().
  absl::Status Drain(const std::string& target, const Wait& wait = {});
  // Returns once the models that were suspended there have been tried again.
  absl::Status Uncordon(const std::string& target, const Wait& wait = {});
  // Resets its domain, refills the budget, and succeeds only if its chips come back, and those of
  // its models that are in `scope`. The caller decides who may reset what.
  absl::Status Reset(const std::string& target, const Wait& wait = {}, const Scope& scope = {});
  // Reset(), and then the quick level of Diagnose() on each of those chips. One that gives wrong
  // results after two resets is taken out of service. One that is only slow passes.
  absl::Status ResetAndDiagnose(const std::string& target, const Wait& wait = {},
                                const Scope& scope = {});
  // Tests a chip on the calling thread, once it is not recovering. The long level needs a chip with
  // no model. A failed chip stays in service, unless a job of the test faulted or hung, or a
  // model's golden fails: those are recovered as usual. kAborted means that a reset ended the test.
  absl::StatusOr<Diagnosis> Diagnose(const std::string& chip, DiagnosisLevel level,
                                     const Wait& wait = {});
  // Times the commands of a few jobs of its own, on the model's chips. Its requests wait meanwhile.
  absl::StatusOr<Profile> ProfileModel(const std::string& model, const ProfileRequest& request,
                                       const Scope& scope = {}, const Wait& wait = {});
  // This one calls the chip's driver, and so waits for it.
  absl::Status InjectFault(const std::string& chip, const std::string& kind,
                           uint32_t after_jobs = 0);

  // Adds an event of the caller's own, and gives it its sequence and its time.
  void Note(Event event);

  // Reports never wait for a load, a reset or the disk.
  std::vector<ModelReport> Models() const;
  absl::StatusOr<ModelReport> Model(const std::string& name, const Scope& scope = {}) const;
  // A driver has 200 ms to give fresh figures. One that has missed that is not waited for again
  // until it has answered, and its chips keep their last figures.
  std::vector<ChipReport> Health() const;
  std::vector<Diagnosis> Diagnoses() const;  // The latest of each chip.
  std::vector<DeviceReport> Devices() const;
  std::vector<UnavailableDriver> UnavailableDrivers() const;
  std::vector<VirtualDevice> VirtualDevices() const;
  // If there is none after `sequence`, it waits up to `patience` for one.
  std::vector<Event> EventsAfter(uint64_t sequence, std::chrono::milliseconds patience = {}) const;
  // `names_requests` fills in the ids of each job's requests.
  std::vector<TimelineEntry> RecentJobs(bool names_requests = false) const;
  // One that a reset ended does not count. A golden's does.
  std::optional<FailedJob> LastFailedJob() const;
  // The unfinished ones and the latest finished ones, in the order of their arrival.
  std::vector<RequestHistory> Requests() const;

  // Refuses all new work, and lets requests, loads and unloads finish for up to `timeout`. Then
  // every wait ends. The stored state keeps its models.
  void Shutdown(std::chrono::milliseconds timeout);

 private:
  struct Parts;
  explicit Runtime(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_RUNTIME_H_
