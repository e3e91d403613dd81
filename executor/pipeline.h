#ifndef BERTH_EXECUTOR_PIPELINE_H_
#define BERTH_EXECUTOR_PIPELINE_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "executor/chip_turns.h"
#include "executor/job_history.h"
#include "executor/resident_model.h"
#include "executor/scheduler.h"

namespace berth {

// One job that ran, whatever came of it.
struct JobRecord {
  Scheduler::Job job;
  uint64_t generation = 0;
  size_t slot = 0;
  Time submitted;
  Time completed;
  Time delivered;                     // After sampling.
  Duration overlap{};                 // For how long the job before it was in flight too.
  Completion times;                   // With the job's status.
  std::vector<SegmentSpan> segments;  // If it had several.
};

// Keeps a scheduler's jobs in flight on a model's ping and pong slots, so that one job's
// transfers and sampling overlap the other's compute. After an anomaly it keeps to one
// job, until a calm period has passed. Not thread-safe.
class Pipeline {
 public:
  struct Options {
    std::chrono::milliseconds watchdog{};
    std::chrono::milliseconds calm_period{};
    std::function<void(const JobRecord&)> on_job;
    // Hears the anomaly that has ended the overlap, or nothing when that resumes.
    std::function<void(std::string_view)> on_overlap;
  };

  Pipeline(Scheduler& scheduler, Options options)
      : scheduler_(scheduler), options_(std::move(options)) {}

  size_t jobs_in_flight() const { return count_; }
  // The time that jobs have had on the chips since this was last asked.
  Duration TakeWork() { return std::exchange(work_, {}); }
  // When the job that ended last began to have the chips to itself.
  Time last_job_began() const { return last_job_began_; }
  bool is_cautious() const { return cautious_until_.has_value(); }

  // Whether the oldest job in flight has taken far longer than such jobs do.
  bool IsLate(Time now) const;
  // Gives the requests of the jobs in flight back to the scheduler. The jobs run on, their output
  // is dropped, and no other starts until they have ended.
  void Disown();

  // Starts what jobs it can, if it may. Then it waits for the oldest to end, for a short
  // while or until the model is woken. After a fault, it has no jobs in flight, though
  // the device may. `model` and `turn_client` must stay the same while it has any.
  std::optional<JobFailure> Advance(ResidentModel& model, ChipTurns::Client& turn_client,
                                    bool may_start);

 private:
  bool HasRoom(const ResidentModel& model, ChipTurns::Client& turn_client, Time now);
  std::optional<JobFailure> Start(ResidentModel& model, JobRecord record);
  std::optional<JobFailure> FinishOldest(ResidentModel& model, ChipTurns::Client& turn_client);
  std::optional<JobFailure> Absorb(const JobFailure& failure, ResidentModel& model);
  void GiveUp(JobRecord& record, const absl::Status& cause, const absl::Status& blame);
  void RecordFailure(JobRecord& record, const absl::Status& cause);
  void NoteAnomaly(std::string_view what);

  Scheduler& scheduler_;
  const Options options_;
  std::array<JobRecord, kMaxSlots> jobs_;  // The first `count_`, oldest first.
  size_t count_ = 0;
  Duration work_{};
  Time last_job_began_;
  Time last_completed_;
  JobHistory history_;
  Duration golden_time_{};
  bool has_disowned_ = false;
  int refusals_in_a_row_ = 0;
  bool slot_is_barred_ = false;  // A second job was refused, and waits for the first.
  std::optional<Time> cautious_until_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_PIPELINE_H_
