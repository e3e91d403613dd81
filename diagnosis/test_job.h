#ifndef BERTH_DIAGNOSIS_TEST_JOB_H_
#define BERTH_DIAGNOSIS_TEST_JOB_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/mapping.h"
#include "base/mutex.h"
#include "diagnosis/bench.h"

namespace berth {

// Some commands on one chip, or the same on each of several linked ones. A job uploads a block of
// memory, runs the commands in it, and downloads all of it again. Not thread-safe.
class TestJob final : public std::enable_shared_from_this<TestJob>, private CompletionListener {
 public:
  struct Parameter {
    berth_tensor tensor;
    Bytes bytes;  // Empty for zeros.
  };
  struct Program {
    std::vector<Command> commands;  // Their workspace is the block.
    uint64_t block_bytes = 0;
    std::map<uint64_t, Parameter> parameters;  // By id.
    uint32_t kv_pages = 0;                     // For the commands' one KV id, if they have it.
  };

  // Fails with kResourceExhausted if it would take more than `room` of a chip.
  static absl::StatusOr<std::shared_ptr<TestJob>> Create(std::span<const Chip> chips,
                                                         const Program& program, uint64_t room);
  ~TestJob();

  // A chip's block as it goes up, and as it came back.
  MutableBytes sent(size_t chip) const { return Block(2 * chip); }
  Bytes received(size_t chip) const { return Block(2 * chip + 1); }

  // Where the driver gives no times, `compute` is all the time that the job took. After a timeout
  // the job goes to the bench's abandoned ones, and must not be run again.
  absl::StatusOr<Completion> Run(const Bench& bench);

 private:
  TestJob(std::span<const Chip> chips, uint64_t block_bytes, Mapping host);
  MutableBytes Block(size_t index) const;
  absl::StatusOr<berth_span> Allocate(const Chip& chip, uint64_t size, uint64_t& room);
  absl::StatusOr<PlanPart> Bind(size_t index, const Program& program, uint64_t room);
  absl::Status Submit();
  void OnCompletion(Completion completion) override;

  const std::vector<Chip> chips_;
  const uint64_t block_bytes_;
  // In the order of creation, so that they are released in the right one.
  const Mapping host_;
  std::vector<DriverObject<berth_host_memory>> registrations_;
  std::vector<DriverObject<berth_memory>> memory_;
  std::vector<DriverObject<berth_program>> programs_;
  DriverObject<berth_plan> plan_;

  Mutex mutex_;
  CondVar completed_;
  std::optional<Completion> completion_ ABSL_GUARDED_BY(mutex_);
};

// Asks a second time, since one refusal says nothing about a chip.
absl::StatusOr<DriverObject<berth_memory>> AllocateOn(const Chip& chip, uint64_t size);

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_TEST_JOB_H_
