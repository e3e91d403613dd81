#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/state_groups.h"
#include "diagnosis/checks.h"
#include "executor/resident_model.h"
#include "kernels/reference/interpreter.h"
#include "kernels/relative_error.h"

namespace berth {
namespace {

absl::StatusOr<std::shared_ptr<ResidentModel>> Load(const Bench& bench,
                                                    const std::shared_ptr<const Calbin>& calbin,
                                                    uint32_t kv_pages) {
  BERTH_RETURN_IF_ERROR(bench.CheckWanted());
  BERTH_ASSIGN_OR_RETURN(const Footprint footprint,
                         Footprint::Measure(*calbin, 0, bench.chip, kv_pages, /*most_slots=*/1));
  if (footprint.total_bytes() > bench.room)
    return absl::ResourceExhaustedError("the chip has too little free memory");
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<ResidentModel> model,
                         ResidentModel::Load(calbin, {&bench.chip, 1}, {&footprint, 1}, kv_pages));
  BERTH_RETURN_IF_ERROR(model->StartGeneration(0));
  return model;
}

absl::Status StatusOf(const std::optional<JobFailure>& failure,
                      const std::shared_ptr<ResidentModel>& model, const Bench& bench) {
  using enum JobFailure::Kind;
  if (!failure) return absl::OkStatus();
  if (model->in_use_by_device())
    bench.abandoned->Add([model] { return model->in_use_by_device(); });
  if (failure->kind == kRefused && absl::IsUnavailable(failure->cause))
    return absl::ResourceExhaustedError(failure->cause.message());
  const bool is_wrong = failure->kind == kWrongNumbers || failure->kind == kNotFinite;
  return is_wrong ? absl::DataLossError(failure->cause.message()) : failure->cause;
}

// A small one-chip calbin on the reference kernels.
class ReferenceModel {
 public:
  ReferenceModel(const Calbin& calbin, uint32_t kv_pages)
      : calbin_(calbin), interpreter_(std::bind_front(&ReferenceModel::Read, this), kv_pages) {}

  // Returns the output region.
  absl::StatusOr<std::vector<std::byte>> Run(int index, MutableBytes input) {
    const manifest::Program& program = calbin_.manifest().programs(index);
    std::vector<std::byte> workspace(calbin_.manifest().chips(0).reservations().workspace_bytes());
    std::vector<std::byte> output(program.output_bytes());
    for (const manifest::Segment& segment : program.segments()) {
      for (const manifest::Command& command : segment.streams(0).commands()) {
        BERTH_RETURN_IF_ERROR(interpreter_.Run(FromManifest(command),
                                               {workspace.data(), input.data(), output.data()}));
      }
    }
    return output;
  }

 private:
  absl::Status Read(uint64_t id, uint64_t offset, MutableBytes out) {
    std::string& bytes = parameters_[id];
    if (bytes.empty()) {
      for (const uint32_t section :
           SectionsOf(calbin_.manifest().chips(0).parameters(static_cast<int>(id)))) {
        BERTH_ASSIGN_OR_RETURN(const std::string piece, calbin_.ReadSection(section));
        bytes += piece;
      }
    }
    std::ranges::copy(AsBytes(bytes).subspan(offset, out.size()), out.begin());
    return absl::OkStatus();
  }

  const Calbin& calbin_;
  std::map<uint64_t, std::string> parameters_;
  reference::Interpreter interpreter_;
};

}  // namespace

Finding CheckGolden(const Bench& bench, const std::shared_ptr<const Calbin>& calbin) {
  BERTH_ASSIGN_OR_RETURN(const auto model, Load(bench, calbin, /*kv_pages=*/1));
  BERTH_RETURN_IF_ERROR(StatusOf(model->RunGolden(bench.watchdog), model, bench));
  return "its golden passes";
}

Finding CheckLongGolden(const Bench& bench, const std::shared_ptr<const Calbin>& calbin) {
  constexpr double kTolerance = 1e-3;
  const manifest::Manifest& manifest = calbin->manifest();
  const manifest::Decoder& decoder = manifest.decoder();
  FixedTables tables(manifest, DivideRoundingUp(decoder.context_length(), decoder.page_length()),
                     decoder.context_length());
  std::vector<int32_t>& pages = tables.tables[0];
  std::ranges::reverse(pages);
  std::vector<int32_t> tokens(decoder.context_length());
  for (size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = static_cast<int32_t>(i * i * 101 % decoder.vocabulary_size());
  BERTH_ASSIGN_OR_RETURN(const auto model, Load(bench, calbin, pages.size()));
  ReferenceModel reference(*calbin, pages.size());
  JobSlot& slot = model->slot(0);
  // The programs take turns, so prefill and decode each read the KV that the other wrote.
  for (size_t done = 0, turn = 0; done < tokens.size(); ++turn) {
    BERTH_ASSIGN_OR_RETURN(
        const DecoderProgram program,
        DecoderProgram::Find(manifest, static_cast<int>(turn % manifest.programs_size())));
    const size_t count = std::min<size_t>({program.shape().tokens, tokens.size() - done, 13});
    const LaneInput lane = tables.Lane(std::span(tokens).subspan(done, count), done);
    const MutableBytes input = slot.Prepare(program.index());
    program.WriteInput({&lane, 1}, input);
    BERTH_ASSIGN_OR_RETURN(const auto expected, reference.Run(program.index(), input));
    slot.Submit();
    while (!slot.Await(bench.watchdog)) {
    }
    BERTH_RETURN_IF_ERROR(StatusOf(slot.failure(), model, bench));
    done += count;
    const double error =
        RelativeError(program.Logits(slot.output(), 0), program.Logits(expected, 0),
                      /*ignore_offset=*/false);
    if (error <= kTolerance) continue;
    return Error(absl::StatusCode::kDataLoss, "after ", done,
                 " tokens, the logits have a relative error of ", error);
  }
  return absl::StrCat(tokens.size(), " tokens in ", pages.size(), " KV pages");
}

}  // namespace berth
