#ifndef BERTH_DRIVER_SHIM_GPU_CHIP_H_
#define BERTH_DRIVER_SHIM_GPU_CHIP_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "driver_shim/faults.h"
#include "driver_shim/gpu/objects.h"

namespace berth::gpu {

// One GPU. Each public method is the call of that name in berth_driver.h: chip.cc has those on
// objects, and chip_jobs.cc those on jobs and health. The device is opened when it is first needed,
// since every worker process finds all GPUs and uses one. Thread-safe.
class Chip {
 public:
  using Report = std::function<void(const berth_completion&)>;

  Chip(uint32_t index, std::unique_ptr<Adapter> adapter, Report report);
  ~Chip();

  const Adapter& adapter() const { return *adapter_; }

  absl::StatusOr<berth_memory*> Allocate(uint64_t size);
  absl::Status Write(const berth_span& to, uint64_t offset, Bytes bytes);
  absl::Status Read(const berth_span& from, std::byte* data);
  berth_memory_statistics Statistics();
  absl::StatusOr<berth_host_memory*> Register(MutableBytes bytes);
  absl::StatusOr<berth_program*> LoadProgram(ProgramImage image);
  absl::StatusOr<berth_plan*> CreatePlan(const PlanPart& part);
  void Release(const Object* object);

  absl::Status Submit(uint64_t id, berth_plan& plan);
  berth_chip_health Health();
  absl::Status Reset(uint32_t level);
  absl::Status Inject(Fault fault, uint32_t after_jobs);

 private:
  using Clock = std::chrono::steady_clock;

  struct Job {
    uint64_t id;
    berth_plan* plan;
    std::optional<Fault> fault;
    bool is_on_device;
    uint32_t counted;  // What the device's counter reaches with it.
    Clock::time_point submitted;
  };

  // All of these need mutex_.
  absl::Status Usable();
  void Close();
  // Passes `status` on, and takes note if it is a loss.
  absl::Status Noted(const absl::Status& status);
  absl::Status Upload(const Buffer* buffer, uint64_t offset, Bytes bytes);
  template <typename T>
  T* Keep(std::unique_ptr<T> object);
  berth_memory_statistics Used() const;
  uint32_t ReadCounter();
  absl::Status StrayOnDevice();
  void Finish(const absl::Status& status);
  void FinishHeldJobs(const absl::Status& status);
  // Also waits for compiles. False if the device is still busy after a long wait.
  bool EndJobs(std::unique_lock<std::mutex>& lock, const char* why);

  void AwaitJobs();

  const uint32_t index_;
  const std::unique_ptr<Adapter> adapter_;
  const Report report_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // The rest is guarded by mutex_.
  std::unique_ptr<Device> device_;
  std::unique_ptr<Buffer> counter_;  // The device counts its kernels in it.
  std::unique_ptr<Buffer> staging_;  // For writes and reads, unless memory is unified.
  std::unique_ptr<Recording> stray_;
  std::map<const Object*, std::unique_ptr<Object>> objects_;

  std::deque<Job> jobs_;
  FaultSchedule faults_{0, 0};
  absl::Status fault_;               // Stays until a reset.
  std::optional<Fault> affliction_;  // An injected hang or corruption, which does too.
  berth_chip_health counters_ = {};
  uint32_t dispatched_ = 0;  // These two wrap, and start afresh with each device.
  uint32_t last_count_ = 0;
  Clock::time_point last_end_;
  int resets_waiting_ = 0;
  int compiles_ = 0;  // Those in progress, which use device_ without the lock.
  bool is_stopping_ = false;

  std::thread thread_;
};

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_CHIP_H_
