#ifndef BERTH_EXECUTOR_TENSOR_SCHEDULER_H_
#define BERTH_EXECUTOR_TENSOR_SCHEDULER_H_

#include <deque>
#include <span>

#include "absl/status/statusor.h"
#include "executor/scheduler.h"
#include "proto/manifest.pb.h"

namespace berth {

// Picks the first program that the inputs fit, and lays them out for it. An input
// may be shorter than its port along the axis that the port lets be padded.
absl::StatusOr<TensorWork> FitTensors(const manifest::Manifest& manifest,
                                      std::span<const HostTensor> inputs);

// Schedules TensorWork: one request to a job, in order.
class TensorScheduler final : public Scheduler {
 public:
  // `manifest` must outlive it.
  explicit TensorScheduler(const manifest::Manifest& manifest) : manifest_(manifest) {}

  void Add(Request request) override { requests_.push_back({std::move(request)}); }
  void DropCancelled() override;
  std::optional<Job> Plan() override;
  void WriteInput(MutableBytes input) const override;
  bool IsFinite(Bytes output) const override;
  void Commit(Bytes output) override;
  void RollBack(const absl::Status& blame) override;
  void ForgetKv() override {}
  void FailAll(const absl::Status& status) override;
  Load load() const override { return {.waiting = requests_.size()}; }

 private:
  struct Entry {
    Request request;
    int strikes = 0;
  };

  const TensorWork& work() const { return std::get<TensorWork>(requests_.front().request.work); }
  std::vector<HostTensor> Outputs(Bytes output) const;

  const manifest::Manifest& manifest_;
  std::deque<Entry> requests_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_TENSOR_SCHEDULER_H_
