#ifndef BERTH_EXECUTOR_RESIDENT_MODEL_H_
#define BERTH_EXECUTOR_RESIDENT_MODEL_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/chip_image.h"
#include "executor/job_slot.h"

namespace berth {

// A calbin on its chips, ready for jobs. Destroying it frees all that it has there,
// which must wait until no job of its is on the device. Not thread-safe.
class ResidentModel {
 public:
  // `chips` and `footprints` go by logical chip. Those that run a segment together share a driver.
  // `cancellation` ends it with kCancelled, between one call to the driver and the next.
  static absl::StatusOr<std::unique_ptr<ResidentModel>> Load(
      std::shared_ptr<const Calbin> calbin, std::span<const Chip> chips,
      std::span<const Footprint> footprints, uint32_t kv_pages,
      const std::stop_token& cancellation = {}, std::atomic<uint64_t>* copied_bytes = nullptr,
      const WeightCache& cache = {});

  // For a tool that has the chips to itself: measures, loads, and starts a generation with one
  // slot.
  static absl::StatusOr<std::unique_ptr<ResidentModel>> LoadAlone(
      std::shared_ptr<const Calbin> calbin, std::span<const Chip> chips, uint32_t kv_pages,
      std::unique_ptr<SegmentHook> hook = nullptr);
  // For such a tool, which cannot reset a chip: closes the drivers if they still run the job that
  // failed, so that the model can be destroyed. Returns the failure's cause.
  absl::Status GiveUp(const JobFailure& failure);

  // Before the first generation.
  void SetSegmentHook(std::unique_ptr<SegmentHook> hook) { hook_ = std::move(hook); }

  // Builds the job buffers afresh for a new generation, and keeps the parameters. It
  // must succeed before any job, and again after a reset.
  absl::Status StartGeneration(uint64_t generation);

  // Call once these chips have been reset, which ends their jobs whether or not a completion says
  // so. A job on other chips gets `patience` to end, and else keeps its buffers.
  void DiscardJobBuffers(std::span<const std::string> reset, std::chrono::milliseconds patience) {
    std::erase_if(slots_, [&](const auto& slot) { return slot->IsOver(reset, patience); });
  }

  const Calbin& calbin() const { return *calbin_; }
  uint64_t generation() const { return generation_; }
  std::span<const ChipImage> chips() const { return chips_; }
  size_t slot_count() const { return slots_.size(); }
  JobSlot& slot(size_t index) { return *slots_[index]; }

  // These four are those of JobSlot, for all slots.
  void Wake();
  void Interrupt();
  bool TakeRepeatedCompletion();
  bool in_use_by_device() const;

  // Runs the calbin's golden, on the slots in turn. None may have a job. It disturbs no
  // sequence's KV.
  std::optional<JobFailure> RunGolden(std::chrono::milliseconds timeout);
  // How long its steps took when it last passed.
  Duration golden_time() const { return golden_time_; }
  // Runs a program on an input that must give what one step of the golden does.
  std::optional<JobFailure> RunAgainstGolden(int step, int program, Bytes input,
                                             std::chrono::milliseconds timeout);

 private:
  ResidentModel() = default;

  std::shared_ptr<const Calbin> calbin_;
  std::vector<ChipImage> chips_;
  std::vector<std::vector<std::string>> expectations_;  // By golden step.
  std::unique_ptr<SegmentHook> hook_;
  uint64_t generation_ = 0;
  Duration golden_time_{};
  std::vector<std::unique_ptr<JobSlot>> slots_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_RESIDENT_MODEL_H_
