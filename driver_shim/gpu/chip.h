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
#include "driver_shim/gpu/fast_kernels.h"
#include "driver_shim/gpu/job_end.h"
#include "driver_shim/gpu/objects.h"

namespace berth::gpu {

// One GPU. Each public method is the call of that name in berth_driver.h: chip.cc has those on
// memory and programs, chip_plans.cc those on plans, and chip_jobs.cc those on jobs and health. The
// device is opened when it is first needed, so that listing GPUs takes nothing of them.
// Thread-safe.
class Chip {
 public:
  using Report = JobEnd::Report;

  Chip(uint32_t index, std::unique_ptr<Adapter> adapter, Report report);
  ~Chip();

  const Adapter& adapter() const { return *adapter_; }

  absl::StatusOr<berth_memory*> Allocate(uint64_t size);
  absl::Status Write(const berth_span& to, uint64_t offset, Bytes bytes);
  absl::Status WriteRows(const berth_span& to, const berth_tensor& tensor, uint64_t first_row,
                         Bytes rows);
  absl::Status Read(const berth_span& from, std::byte* data);
  berth_memory_statistics Statistics();
  absl::StatusOr<berth_host_memory*> Register(MutableBytes bytes);
  absl::StatusOr<berth_program*> LoadProgram(ProgramImage image);
  void Release(const Object* object);
  // The bytes that the API's own copy reads and writes in a second, within the device's memory.
  absl::StatusOr<double> TimeCopy(uint64_t bytes);

  // These take in the chips of all parts, which must be linked.
  static absl::StatusOr<berth_plan*> CreatePlan(std::span<const PlanPart> parts);
  static void DestroyPlan(const berth_plan& plan);
  static absl::Status Submit(uint64_t id, berth_plan& plan);

  berth_chip_health Health();
  absl::Status Reset(uint32_t level);
  absl::Status Inject(Fault fault, uint32_t after_jobs);

 private:
  using Clock = std::chrono::steady_clock;

  struct Job {
    std::shared_ptr<JobEnd> end;
    berth_plan* plan;
    std::optional<Fault> fault;
    bool is_on_device;
    uint32_t counted;  // What the device's counter reaches with it.
    Clock::time_point submitted;
  };

  // The first step gives a part its objects. The second needs the addresses of every part's.
  absl::StatusOr<berth_plan*> BeginPart(const PlanPart& part, std::span<const PlanPart> all,
                                        Work& work);
  absl::Status CompletePart(berth_plan& plan, Work work);

  // All of these need mutex_.
  absl::Status Usable();
  void Close();
  // Passes `status` on, and takes note if it is a loss.
  absl::Status Noted(const absl::Status& status);
  absl::Status Upload(const Buffer* buffer, uint64_t offset, Bytes bytes);
  template <typename T>
  T* Keep(std::unique_ptr<T> object) {
    T* pointer = object.get();
    pointer->chip = this;
    objects_[pointer] = std::move(object);
    return pointer;
  }
  berth_memory_statistics Used() const;
  uint32_t ReadCounter();
  absl::Status StrayOnDevice();
  absl::Status Admit(const berth_plan& plan);
  absl::Status Start(berth_plan& plan, const std::shared_ptr<JobEnd>& end);
  void Conclude(const Job& job, const absl::Status& status);
  void Finish(const absl::Status& status);
  void FinishHeldJobs(const absl::Status& status);
  // Also waits for compiles. False if the device is still busy after a long wait.
  bool EndJobs(std::unique_lock<std::mutex>& lock, const char* why);

  void AwaitJobs();

  const uint32_t index_;
  const std::unique_ptr<Adapter> adapter_;
  const Report report_;

  // Sensors can be slow, so they are read without the lock that jobs need.
  std::mutex sensors_mutex_;
  berth_chip_health sensors_ = {};  // Guarded by it.

  std::mutex mutex_;  // Several chips' are taken in the order of the chips.
  std::condition_variable changed_;
  // The rest is guarded by mutex_.
  std::unique_ptr<Device> device_;
  std::optional<ProvenKernels> kernels_;  // From the first time that the device was open.
  std::unique_ptr<Buffer> counter_;  // The device counts its kernels in it, and then its waits.
  std::unique_ptr<Buffer> staging_;  // For writes and reads, unless memory is unified.
  std::unique_ptr<Recording> stray_;
  std::map<const Object*, std::unique_ptr<Object>> objects_;

  std::deque<Job> jobs_;
  // Those whose part here has ended, or may not have. A peer may still use this chip's memory.
  std::vector<std::weak_ptr<JobEnd>> shared_jobs_;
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
