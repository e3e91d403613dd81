#include "executor/resident_model.h"

#include <algorithm>

#include "base/status.h"
#include "calbin/expectation.h"

namespace berth {

absl::StatusOr<std::unique_ptr<ResidentModel>> ResidentModel::Load(
    std::shared_ptr<const Calbin> calbin, std::span<const Chip> chips,
    std::span<const Footprint> footprints, uint32_t kv_pages, const std::stop_token& cancellation,
    std::atomic<uint64_t>* copied_bytes, const WeightCache& cache) {
  std::unique_ptr<ResidentModel> model(new ResidentModel);
  for (const manifest::GoldenStep& step : calbin->manifest().golden()) {
    std::vector<std::string>& expected = model->expectations_.emplace_back();
    for (const manifest::Expectation& expectation : step.expectations()) {
      BERTH_ASSIGN_OR_RETURN(expected.emplace_back(), calbin->ReadSection(expectation.section()));
    }
  }
  // A load checks every byte of the file.
  for (const manifest::GoldenStep& step : calbin->manifest().long_golden()) {
    for (const manifest::Expectation& expectation : step.expectations())
      BERTH_RETURN_IF_ERROR(calbin->ReadSection(expectation.section()).status());
  }
  for (size_t i = 0; i < chips.size(); ++i) {
    BERTH_ASSIGN_OR_RETURN(model->chips_.emplace_back(),
                           ChipImage::Load(*calbin, static_cast<int>(i), chips[i], footprints[i],
                                           kv_pages, cancellation, copied_bytes, cache));
  }
  model->calbin_ = std::move(calbin);
  return model;
}

absl::StatusOr<std::unique_ptr<ResidentModel>> ResidentModel::LoadAlone(
    std::shared_ptr<const Calbin> calbin, std::span<const Chip> chips, uint32_t kv_pages,
    std::unique_ptr<SegmentHook> hook) {
  std::vector<Footprint> footprints;
  for (int logical = 0; const Chip& chip : chips) {
    BERTH_ASSIGN_OR_RETURN(
        footprints.emplace_back(),
        Footprint::Measure(*calbin, logical++, chip, kv_pages, /*most_slots=*/1));
  }
  BERTH_ASSIGN_OR_RETURN(auto model, Load(std::move(calbin), chips, footprints, kv_pages));
  model->SetSegmentHook(std::move(hook));
  BERTH_RETURN_IF_ERROR(model->StartGeneration(1));
  return model;
}

absl::Status ResidentModel::GiveUp(const JobFailure& failure) {
  for (const ChipImage& image : chips_) {
    if (in_use_by_device()) image.chip.driver->Close();
  }
  return failure.cause;
}

absl::Status ResidentModel::StartGeneration(uint64_t generation) {
  generation_ = generation;
  slots_.clear();
  const auto has_room = [&](const ChipImage& image) {
    return slots_.size() < (hook_ != nullptr ? 1 : image.footprint.slots);
  };
  const auto signal = std::make_shared<SlotSignal>();
  while (std::ranges::all_of(chips_, has_room)) {
    BERTH_ASSIGN_OR_RETURN(std::unique_ptr<JobSlot> slot,
                           JobSlot::Create(calbin_->manifest(), chips_, hook_.get(), signal));
    slots_.push_back(std::move(slot));
  }
  return absl::OkStatus();
}

void ResidentModel::Wake() { std::ranges::for_each(slots_, &JobSlot::Wake); }

void ResidentModel::Interrupt() { std::ranges::for_each(slots_, &JobSlot::Interrupt); }

bool ResidentModel::TakeRepeatedCompletion() {
  return std::ranges::any_of(slots_, &JobSlot::TakeRepeatedCompletion);
}

bool ResidentModel::in_use_by_device() const {
  return std::ranges::any_of(slots_, &JobSlot::in_use_by_device);
}

std::optional<JobFailure> ResidentModel::RunGolden(std::chrono::milliseconds timeout) {
  const Time start = std::chrono::steady_clock::now();
  for (int index = 0; const manifest::GoldenStep& step : calbin_->manifest().golden()) {
    const auto program = static_cast<int>(step.program());
    if (auto failure = RunAgainstGolden(index++, program, AsBytes(step.input()), timeout)) {
      failure->golden_program = program;
      return failure;
    }
  }
  golden_time_ = std::chrono::steady_clock::now() - start;
  return hook_ != nullptr ? hook_->Probe(*this) : std::nullopt;
}

std::optional<JobFailure> ResidentModel::RunAgainstGolden(int step, int program, Bytes input,
                                                          std::chrono::milliseconds timeout) {
  const manifest::Manifest& manifest = calbin_->manifest();
  JobSlot& slot = *slots_[step % slots_.size()];
  std::ranges::copy(input, slot.Prepare(program).begin());
  slot.Submit();
  while (!slot.Await(timeout)) {
  }
  if (slot.failure()) return slot.failure();
  auto expected = expectations_[step].begin();
  for (const manifest::Expectation& expectation : manifest.golden(step).expectations()) {
    if (const std::optional<GoldenMiss> miss =
            Compare(manifest.programs(program), expectation, slot.output(), AsBytes(*expected++))) {
      using enum JobFailure::Kind;
      return JobFailure{miss->is_finite ? kWrongNumbers : kNotFinite,
                        absl::InternalError(miss->message)};
    }
  }
  return std::nullopt;
}

}  // namespace berth
