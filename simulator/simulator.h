#ifndef BERTH_SIMULATOR_SIMULATOR_H_
#define BERTH_SIMULATOR_SIMULATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "simulator/engine.h"
#include "simulator/objects.h"
#include "simulator/options.h"

namespace berth::sim {

// The simulated boards. Each method is the call of that name in berth_driver.h.
class Simulator {
 public:
  Simulator(const Options& options, Engine::Report report);

  const Options& options() const { return options_; }

  absl::Status GetDriverInfo(berth_driver_info* info) const;
  absl::Status GetDeviceInfo(uint32_t device, berth_device_info* info) const;
  absl::Status GetChipInfo(uint32_t chip, berth_chip_info* info) const;

  absl::Status Allocate(uint32_t chip, uint64_t size, berth_memory** memory);
  absl::Status Map(uint32_t chip, int descriptor, uint64_t size, berth_memory** memory);
  absl::Status GetLayout(uint32_t chip, uint64_t* layout) const;
  absl::Status PackTensor(uint32_t chip, const berth_tensor_rows* rows, void* packed,
                          uint64_t size) const;
  void Free(berth_memory* memory);
  absl::Status Write(const berth_span* to, const void* data);
  absl::Status Read(const berth_span* from, void* data);
  absl::Status WriteTensor(const berth_span* to, const berth_tensor_rows* rows);
  absl::Status GetMemoryStatistics(uint32_t chip, berth_memory_statistics* statistics);
  absl::Status RegisterHostMemory(uint32_t chip, const berth_host_range* range,
                                  berth_host_memory** memory);

  absl::Status MeasureTensor(uint32_t chip, uint32_t space, const berth_tensor* tensor,
                             uint64_t* bytes) const;
  absl::Status MeasureProgram(uint32_t chip, const berth_program_desc* desc,
                              berth_program_size* size) const;
  absl::Status LoadProgram(uint32_t chip, const berth_program_desc* desc, berth_program** program);
  absl::Status CreatePlan(const berth_plan_desc* desc, berth_plan** plan);
  // For host memory, programs and plans.
  void Release(void* object);

  absl::Status Submit(const berth_job* job);
  absl::Status SetTiming(berth_plan* plan, uint32_t is_on);
  absl::Status GetCommandTimes(berth_plan* plan, uint32_t part, uint32_t count,
                               uint64_t* nanoseconds);
  absl::Status QueryHealth(uint32_t chip, berth_chip_health* health);
  absl::Status Reset(uint32_t chip, uint32_t level);
  absl::Status Inject(uint32_t chip, const char* kind, uint32_t after_jobs);
  // See driver_shim/interrupt.h.
  void Interrupt() { engine_.Interrupt(); }

 private:
  // Each chip's has a lock of its own, since a reset holds it while it gives the pages back.
  struct ChipMemory {
    uint64_t UsedBytes() const;  // Needs the mutex.

    std::mutex mutex;
    // Shared by reads and writes, so that a reset does not discard pages under one.
    std::shared_mutex contents;
    std::map<const berth_memory*, std::unique_ptr<berth_memory>> allocations;  // Guarded by it.
  };

  absl::Status CheckChip(uint32_t chip) const;
  // With the bytes of a file, unless `descriptor` is -1.
  absl::Status AddMemory(uint32_t chip, int descriptor, uint64_t size, berth_memory** memory);
  absl::StatusOr<MutableBytes> Access(const berth_span& span);
  // Sets the chip's stuck bit, if the span has it.
  void StickBit(const berth_span& span);
  int32_t LinkGroup(uint32_t chip) const;
  int32_t ResetGroup(uint32_t chip, uint32_t level) const;
  // Calls `write`, and then waits for what is left of the modelled time of `bytes`.
  absl::Status PaceWrite(const berth_span& to, uint64_t bytes, absl::FunctionRef<void()> write);
  template <typename T>
  T* Keep(T object);

  const Options options_;
  std::vector<ChipMemory> memory_;  // By chip.
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<void>> objects_;  // Guarded by mutex_.
  Engine engine_;  // Last, so that it stops before the objects go.
};

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_SIMULATOR_H_
