#ifndef BERTH_DRIVER_SHIM_DRIVER_H_
#define BERTH_DRIVER_SHIM_DRIVER_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mapping.h"
#include "driver_shim/abi.h"
#include "driver_shim/driver_spec.h"

namespace berth {

// Owns a driver's object. It must not outlive the Driver.
template <typename T>
using DriverObject = std::unique_ptr<T, std::function<void(T*)>>;

struct Completion {
  absl::Status status;  // The output is valid only if this is OK.
  std::chrono::nanoseconds upload{};
  std::chrono::nanoseconds compute{};
  std::chrono::nanoseconds download{};
  std::chrono::nanoseconds modelled{};  // What a simulator's cost model gives the job.
};

class CompletionListener {
 public:
  // These run on a driver's thread. They must be quick, and must not call the Driver.
  virtual void OnCompletion(Completion completion) = 0;
  // The driver has reported one of its recent jobs again.
  virtual void OnRepeatedCompletion() {}

 protected:
  ~CompletionListener() = default;
};

// An open driver: the C ABI with ownership and statuses. berth_driver.h has the
// contract of each call. Thread-safe.
class Driver {
 public:
  // `host_threads` of 0 leaves the choice to the driver.
  static absl::StatusOr<std::unique_ptr<Driver>> Open(const berth_driver_api& api,
                                                      const DriverSpec& spec,
                                                      uint32_t host_threads);
  ~Driver();

  // Ends all jobs. After it, all that may be done is to destroy objects, which is
  // how to be rid of those that a hung job still uses. No other call may overlap it.
  //
  // It interrupts resets that are overdue. A driver in this process whose reset still does not
  // return cannot be closed: after a second it is left open for good, and is no longer heard.
  void Close();

  const std::string& name() const { return name_; }
  const Inventory& inventory() const { return inventory_; }

  // Whether the chip runs a command that would pass CheckCommand() but for its operands' locations.
  // If not, the error is kUnimplemented and names the driver, the op and the type. Any other error
  // means that the driver could not answer. A worker process is asked only once about a command.
  absl::Status CheckSupport(uint32_t chip, const Command& command) const;

  absl::StatusOr<DriverObject<berth_memory>> Allocate(uint32_t chip, uint64_t size);
  absl::Status Write(const berth_span& to, const void* data);
  absl::Status Read(const berth_span& from, void* data);
  absl::Status WriteTensor(const berth_span& to, const berth_tensor_rows& rows);
  absl::StatusOr<berth_memory_statistics> MemoryStatistics(uint32_t chip);
  absl::StatusOr<DriverObject<berth_host_memory>> Register(uint32_t chip, const Mapping& mapping);

  absl::StatusOr<uint64_t> MeasureTensor(uint32_t chip, uint32_t space, const berth_tensor& tensor);
  // These two fail as CheckSupport() does if the chip lacks one of the commands.
  absl::StatusOr<berth_program_size> MeasureProgram(uint32_t chip, const ProgramImage& image);
  absl::StatusOr<DriverObject<berth_program>> LoadProgram(uint32_t chip, const ProgramImage& image);
  absl::StatusOr<DriverObject<berth_plan>> CreatePlan(std::span<const PlanPart> parts);

  // On success, `listener` hears of the job's end at most once, unless it is
  // forgotten first. Any further completion of that job is counted and dropped.
  absl::Status Submit(berth_plan* plan, CompletionListener& listener);
  // After this returns, `listener` is not running and will not be called.
  void Forget(const CompletionListener& listener);
  uint64_t stray_completions() const;

  // The calls of the extension "mapping". The last two need the first to have succeeded.
  absl::StatusOr<uint64_t> Layout(uint32_t chip) const;  // kUnimplemented if it is absent.
  absl::Status PackTensor(uint32_t chip, const berth_tensor_rows& rows,
                          std::span<std::byte> packed) const;
  absl::StatusOr<DriverObject<berth_memory>> Map(uint32_t chip, int descriptor, uint64_t size);

  // Both fail with kUnimplemented if the driver lacks the extension "profile".
  absl::Status SetTiming(berth_plan* plan, bool is_on);
  absl::Status GetCommandTimes(berth_plan* plan, uint32_t part, std::span<uint64_t> nanoseconds);

  absl::StatusOr<berth_chip_health> QueryHealth(uint32_t chip);
  // See parking.h. It does nothing for a driver in this process.
  void SetIdle(uint32_t chip, bool is_idle);
  // Gives up with kDeadlineExceeded or kCancelled, and leaves the driver's call to go on. Time for
  // which this process was stopped hardly counts (see timeout.h). kResourceExhausted means that
  // the host lacks descriptors, memory or processes, and says nothing about the chip.
  //
  // It may overlap any other call: a load on a chip in its reach then fails with kAborted, and a
  // reset of the worker ends an overdue reset.
  absl::Status Reset(uint32_t chip, uint32_t level, std::chrono::milliseconds deadline,
                     const std::stop_token& cancellation = {});
  absl::Status InjectFault(uint32_t chip, const std::string& kind, uint32_t after_jobs);

 private:
  struct CompletionTarget;
  class PendingReset;

  explicit Driver(const berth_driver_api& api);
  // Returns whether all of them have returned.
  bool EndOverdueResets();
  absl::Status CheckSupportOfAll(uint32_t chip, const ProgramImage& image) const;
  void Complete(const berth_completion& completion);

  template <typename Function, typename... Arguments>
  absl::Status Call(Function function, Arguments... arguments) const;
  template <typename T>
  DriverObject<T> Own(T* object, void (*release)(berth_driver*, T*));

  const berth_driver_api& api_;
  berth_driver* handle_ = nullptr;
  std::unique_ptr<CompletionTarget> target_;
  std::string name_;
  Inventory inventory_;
  const berth_mapping_extension* mapping_ = nullptr;

  mutable std::mutex mutex_;
  // The rest is guarded by mutex_.
  using Job = std::pair<uint64_t, CompletionListener*>;
  std::vector<Job> jobs_;
  std::array<Job, 64> recent_jobs_{};  // Completed ones, by their id modulo the size.
  uint64_t last_job_id_ = 0;
  uint64_t stray_completions_ = 0;
  std::vector<std::shared_ptr<PendingReset>> overdue_resets_;
};

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_DRIVER_H_
