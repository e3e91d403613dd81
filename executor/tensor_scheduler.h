#ifndef BERTH_EXECUTOR_TENSOR_SCHEDULER_H_
#define BERTH_EXECUTOR_TENSOR_SCHEDULER_H_

#include <array>
#include <map>
#include <vector>

#include "executor/scheduler.h"
#include "proto/manifest.pb.h"

namespace berth {

// Schedules TensorWork. The most urgent request goes next, and those that wait for the
// same program join it if the calbin has a batch of that program.
class TensorScheduler final : public Scheduler {
 public:
  // `manifest` must be verified, and must outlive it.
  explicit TensorScheduler(const manifest::Manifest& manifest);

  void Add(Request request) override;
  void DropStale(Time now) override;
  std::optional<Job> Plan(size_t slot, Time now) override;
  void WriteInput(size_t slot, MutableBytes input) const override;
  bool IsFinite(size_t slot, Bytes output) const override;
  void Commit(size_t slot, Bytes output, Time now) override;
  void RollBack(size_t slot, const absl::Status& blame) override;
  void RollBackNonFinite(size_t slot, Bytes output, const absl::Status& blame) override;
  void ReleaseAnswers() override;
  void ForgetKv() override;
  std::vector<Request> Surrender() override;
  Load load() const override;

 private:
  using Queue = std::map<Rank, Request>;

  // The requests for one program, and the programs that can run them.
  struct Bucket {
    Queue queue;
    std::map<size_t, int> programs;  // By their lanes.
  };

  struct Flight {
    int program = 0;
    std::vector<Queue::node_type> members;  // By lane.
  };

  // The one whose first request is the most urgent, or null.
  Bucket* NextBucket(Time now);
  std::vector<HostTensor> Outputs(const Flight& flight, size_t lane, Bytes output) const;
  bool IsLaneFinite(const Flight& flight, size_t lane, Bytes output) const;

  const manifest::Manifest& manifest_;
  std::vector<Bucket> buckets_;  // By program.
  std::array<Flight, kMaxSlots> flights_;
  std::vector<Queue::node_type> held_;  // See Load::held.
  uint64_t turns_ = 0;
  Load totals_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_TENSOR_SCHEDULER_H_
