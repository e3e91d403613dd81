#include "executor/resident_model.h"

#include <algorithm>

#include "absl/log/log.h"
#include "base/status.h"
#include "base/utf8.h"
#include "kernels/relative_error.h"
#include "text/sampler.h"

namespace berth {
namespace {

std::optional<JobFailure> Compare(const manifest::Program& program,
                                  const manifest::Expectation& expectation, Bytes output,
                                  Bytes expected) {
  using enum JobFailure::Kind;
  const manifest::Port& port = program.outputs(static_cast<int>(expectation.output()));
  const Bytes actual = output.subspan(port.offset(), expected.size());
  const auto failure = [&](JobFailure::Kind kind, const auto&... how) {
    return JobFailure{kind,
                      Error(absl::StatusCode::kInternal, "the golden of ", Quoted(program.name()),
                            " failed: ", Quoted(port.name()), how...)};
  };
  if (port.tensor().type() != BERTH_TYPE_F32) {
    if (std::ranges::equal(actual, expected)) return std::nullopt;
    return failure(kWrongNumbers, " differs");
  }
  if (!AllFinite(ViewAs<float>(actual))) return failure(kNotFinite, " is not finite");
  const double error =
      RelativeError(ViewAs<float>(actual), ViewAs<float>(expected), expectation.ignore_offset());
  VLOG(1) << "golden of " << Printable(program.name()) << ": relative error " << error << " of "
          << expectation.tolerance();
  if (error <= expectation.tolerance()) return std::nullopt;
  return failure(kWrongNumbers, " has a relative error of ", error, ", and the tolerance is ",
                 expectation.tolerance());
}

}  // namespace

absl::StatusOr<std::unique_ptr<ResidentModel>> ResidentModel::Load(
    std::shared_ptr<const Calbin> calbin, std::span<const Chip> chips,
    std::span<const Footprint> footprints, uint32_t kv_pages) {
  std::unique_ptr<ResidentModel> model(new ResidentModel);
  for (const manifest::GoldenStep& step : calbin->manifest().golden()) {
    for (const manifest::Expectation& expectation : step.expectations()) {
      BERTH_ASSIGN_OR_RETURN(model->expectations_.emplace_back(),
                             calbin->ReadSection(expectation.section()));
    }
  }
  for (size_t i = 0; i < chips.size(); ++i) {
    BERTH_ASSIGN_OR_RETURN(
        model->chips_.emplace_back(),
        ChipImage::Load(*calbin, static_cast<int>(i), chips[i], footprints[i], kv_pages));
  }
  model->calbin_ = std::move(calbin);
  return model;
}

absl::Status ResidentModel::StartGeneration(uint64_t generation) {
  generation_ = generation;
  slots_.clear();
  const auto has_room = [&](const ChipImage& image) {
    return slots_.size() < image.footprint.slots;
  };
  while (std::ranges::all_of(chips_, has_room)) {
    BERTH_ASSIGN_OR_RETURN(std::unique_ptr<JobSlot> slot,
                           JobSlot::Create(calbin_->manifest(), chips_));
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
  const manifest::Manifest& manifest = calbin_->manifest();
  auto expected = expectations_.begin();
  for (size_t turn = 0; const manifest::GoldenStep& step : manifest.golden()) {
    const auto program = static_cast<int>(step.program());
    JobSlot& slot = *slots_[turn++ % slots_.size()];
    std::ranges::copy(AsBytes(step.input()), slot.Prepare(program).begin());
    slot.Submit();
    while (!slot.Await(timeout)) {
    }
    if (slot.failure()) return slot.failure();
    for (const manifest::Expectation& expectation : step.expectations()) {
      if (std::optional<JobFailure> failure = Compare(manifest.programs(program), expectation,
                                                      slot.output(), AsBytes(*expected++))) {
        return failure;
      }
    }
  }
  return std::nullopt;
}

}  // namespace berth
