#ifndef BERTH_SIMULATOR_ENGINE_H_
#define BERTH_SIMULATOR_ENGINE_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "driver_shim/faults.h"
#include "kernels/cpu/thread_pool.h"
#include "simulator/defects.h"
#include "simulator/objects.h"
#include "simulator/options.h"
#include "simulator/pacer.h"

namespace berth::sim {

// Runs the jobs of all chips, and keeps each chip's health. Thread-safe.
//
// One thread takes the chips' steps (an upload, a command, a download) in turn, and
// gives each the whole pool. The chip that has had least time goes next. So chips
// progress independently, a collective is just a step that waits for the peers, and
// the host never runs more threads than it was asked to.
//
// A call waits only for its own chip: no lock is held through a step, a stall or a reset's time.
// engine.cc runs the jobs, and engine_control.cc has resets, stalls and injected faults.
class Engine {
 public:
  using Clock = std::chrono::steady_clock;
  using Report = std::function<void(const berth_completion&)>;

  Engine(const Options& options, Report report);
  ~Engine();  // Aborts the jobs in flight.

  absl::Status Submit(uint64_t id, const berth_plan& plan);

  // The chip's present epoch, or the reason that it cannot be used.
  absl::StatusOr<Origin> Stamp(uint32_t chip);
  // Whether an object's chip can be used, and the object is not stale.
  absl::Status Check(Origin origin);

  berth_chip_health Health(uint32_t index);

  // `reach` is the chips that go down with the one that was `named`.
  absl::Status Reset(uint32_t named, std::span<const uint32_t> reach, uint32_t level);

  absl::Status Inject(uint32_t chip, Fault fault, uint32_t after_jobs);
  bool TakeFault(uint32_t chip, Fault fault);
  Defects DefectsOf(uint32_t chip);
  void SetDefects(uint32_t chip, const Defects& defects);

  // When a write of `bytes` that starts now ends on a paced chip. Unpaced, that is long past.
  Clock::time_point BookWrite(uint32_t chip, uint64_t bytes);
  // Sleeps until `end`. Fails at once if the chip is reset or lost meanwhile, or on Interrupt().
  absl::Status Stall(uint32_t chip, Clock::time_point end);
  // Ends every stall and every reset that is waiting, now and from now on.
  void Interrupt();

 private:
  struct Job {
    bool RunsOn(uint32_t chip) const;

    const berth_plan* plan;
    // For each part: 0 is the upload, then come the commands and the download.
    std::vector<size_t> next_steps;
    std::vector<std::optional<Fault>> faults;  // By part.
    std::vector<PartCost> costs;               // Likewise.
    size_t parts_left;
    berth_completion completion;
    Clock::time_point submitted;
    Clock::time_point due;  // Of a completion that is held back.
  };

  struct Chip {
    FaultSchedule faults;
    std::vector<std::pair<Job*, size_t>> queue;  // With the chip's part of the job.
    absl::Status fault;                          // Stays until a reset.
    std::optional<Fault> affliction;             // A hang or corruption, which does too.
    Defects defects;
    uint64_t epoch = 0;
    Clock::duration time_used{};
    berth_chip_health counters = {};
  };

  // All of these need mutex_.
  void Run();
  absl::Status CheckLocked(Origin origin) const;
  bool WaitsForPeer(const Chip& chip) const;
  Chip* NextChip();
  void Step(Chip& chip, std::unique_lock<std::mutex>& lock);
  // Returns whether a fault has stopped the chip or ended its job.
  bool Strike(uint32_t index, Job& job, size_t part);
  void Break(uint32_t index, Fault fault);
  void CountLinks(Job& job);
  int SlowdownOf(const Job& job) const;
  void Retire(Job& job);
  void Finish(Job& job, const absl::Status& status, uint32_t culprit);
  void FailJobsOn(uint32_t chip, const absl::Status& status);
  // The chips that are lost together with this one.
  std::vector<uint32_t> DomainOf(uint32_t chip) const;
  // Waits until no job that runs on one of `chips` is in the middle of a step.
  void AwaitStep(std::span<const uint32_t> chips, std::unique_lock<std::mutex>& lock);

  // These run with mutex_ released. `bad_sender` is a part whose chip has a bad link.
  void Model(Job& job, size_t own, size_t step) const;
  void Execute(const Job& job, size_t own, size_t step, std::optional<Fault> corruption,
               std::optional<size_t> bad_sender);
  void RunCollective(const Job& job, std::optional<size_t> bad_sender);
  void RunCommand(const Command& command, const cpu::Bindings& bindings);

  const Options options_;
  const Report report_;
  cpu::ThreadPool pool_;
  std::vector<const float*> collective_parts_;  // Of the engine's thread.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable stall_ended_;
  // The rest is guarded by mutex_.
  std::vector<Chip> chips_;
  std::list<Job> jobs_;
  std::list<Job> spare_jobs_;  // So that a submit need not allocate.
  Pacer pacer_;
  std::vector<Job*> held_jobs_;  // Done, and not yet due. The soonest is first.
  std::vector<std::pair<Origin, berth_completion>> late_completions_;
  Clock::duration time_floor_{};  // The time_used of the chip that ran last.
  const Job* stepping_ = nullptr;
  int step_waiters_ = 0;  // Threads that wait for the step to end.
  bool is_interrupted_ = false;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_ENGINE_H_
