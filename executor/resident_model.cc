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
  slot_.reset();
  BERTH_ASSIGN_OR_RETURN(slot_, JobSlot::Create(calbin_->manifest(), chips_));
  return absl::OkStatus();
}

std::optional<JobFailure> ResidentModel::RunGolden(std::chrono::milliseconds timeout) {
  const manifest::Manifest& manifest = calbin_->manifest();
  auto expected = expectations_.begin();
  for (const manifest::GoldenStep& step : manifest.golden()) {
    const auto program = static_cast<int>(step.program());
    std::ranges::copy(AsBytes(step.input()), slot_->Prepare(program).begin());
    if (std::optional<JobFailure> failure = slot_->Run(timeout)) return failure;
    for (const manifest::Expectation& expectation : step.expectations()) {
      if (std::optional<JobFailure> failure = Compare(manifest.programs(program), expectation,
                                                      slot_->output(), AsBytes(*expected++))) {
        return failure;
      }
    }
  }
  return std::nullopt;
}

}  // namespace berth
