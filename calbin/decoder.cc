#include "calbin/decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/log/check.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

uint32_t PagesPerLane(const manifest::Decoder& decoder) {
  return DivideRoundingUp(decoder.context_length(), decoder.page_length());
}

bool Matches(const manifest::Port& port, const NamedTensor& expected) {
  return port.name() == expected.name && FromManifest(port.tensor()) == expected.tensor;
}

}  // namespace

std::vector<NamedTensor> DecoderInputs(const manifest::Decoder& decoder, DecoderShape shape) {
  std::vector<NamedTensor> inputs = {
      {"tokens", MakeTensor(BERTH_TYPE_I32, {shape.lanes * shape.tokens})},
      {"positions", MakeTensor(BERTH_TYPE_I32, {shape.lanes, shape.tokens})},
      {"pages", MakeTensor(BERTH_TYPE_I32, {shape.lanes, PagesPerLane(decoder)})},
      {"row_count", MakeTensor(BERTH_TYPE_I32, {1})},
      {"picks", MakeTensor(BERTH_TYPE_I32, {shape.lanes})},
      {"pick_count", MakeTensor(BERTH_TYPE_I32, {1})}};
  for (int number = 1; const manifest::StateGroup& group : decoder.state_groups()) {
    inputs.push_back({absl::StrCat(group.is_recurrent() ? "slots_" : "pages_", number++),
                      MakeTensor(BERTH_TYPE_I32,
                                 {shape.lanes, group.is_recurrent() ? 2 : PagesPerLane(decoder)})});
  }
  return inputs;
}

NamedTensor DecoderOutput(const manifest::Decoder& decoder, DecoderShape shape) {
  if (decoder.embedding_width() > 0)
    return {"embedding", MakeTensor(BERTH_TYPE_F32, {shape.lanes, decoder.embedding_width()})};
  return {"logits", MakeTensor(BERTH_TYPE_F32, {shape.lanes, decoder.vocabulary_size()})};
}

std::array<NamedTensor, 2> ChoosingOutputs(DecoderShape shape) {
  return {{{"choices", MakeTensor(BERTH_TYPE_I32, {shape.lanes})},
           {"logit_sums", MakeTensor(BERTH_TYPE_F32, {shape.lanes})}}};
}

absl::StatusOr<DecoderProgram> DecoderProgram::Find(const manifest::Manifest& manifest, int index) {
  const manifest::Program& program = manifest.programs(index);
  const absl::Status mismatch = Invalid("its ports are not those of a decoder");
  const int groups = manifest.decoder().state_groups_size();
  if (std::cmp_greater(groups, kMaxStateGroups) || program.inputs_size() != kDecoderInputs + groups)
    return mismatch;

  DecoderProgram result;
  result.index_ = index;
  const berth_tensor positions = FromManifest(program.inputs(kPositions).tensor());
  result.shape_ = {.lanes = positions.dimensions[0], .tokens = positions.dimensions[1]};
  if (result.shape_.lanes != 1 && result.shape_.tokens != 1) return mismatch;
  const auto inputs = DecoderInputs(manifest.decoder(), result.shape_);
  for (int i = 0; i < program.inputs_size(); ++i) {
    if (!Matches(program.inputs(i), inputs[i])) return mismatch;
    result.input_offsets_[i] = program.inputs(i).offset();
    if (i >= kDecoderInputs) result.table_widths_[i - kDecoderInputs] = RowLength(inputs[i].tensor);
  }
  const NamedTensor logits = DecoderOutput(manifest.decoder(), result.shape_);
  if (result.shape_.tokens == 1 &&
      std::ranges::equal(program.outputs(), ChoosingOutputs(result.shape_), Matches)) {
    result.sums_offset_ = program.outputs(1).offset();
  } else if (program.outputs_size() != 1 || !Matches(program.outputs(0), logits)) {
    return mismatch;
  }
  result.logits_offset_ = program.outputs(0).offset();
  result.pages_per_lane_ = PagesPerLane(manifest.decoder());
  result.output_width_ = RowLength(logits.tensor);
  return result;
}

void DecoderProgram::WriteInput(std::span<const LaneInput> lanes, MutableBytes input) const {
  const auto port = [&](size_t which, size_t count, int32_t empty) {
    const auto values = MutableViewAs<int32_t>(input.subspan(input_offsets_[which])).first(count);
    std::ranges::fill(values, empty);
    return values;
  };
  const size_t rows = size_t{shape_.lanes} * shape_.tokens;
  const auto tokens = port(kTokens, rows, 0);
  const auto positions = port(kPositions, rows, -1);
  const auto pages = port(kPages, size_t{shape_.lanes} * pages_per_lane_, -1);
  const auto row_count = port(kRowCount, 1, 0);
  const auto picks = port(kPicks, shape_.lanes, 0);
  const auto pick_count = port(kPickCount, 1, 0);

  CHECK_LE(lanes.size(), shape_.lanes);
  for (size_t index = 0; index < lanes.size(); ++index) {
    const LaneInput& lane = lanes[index];
    CHECK(lane.tokens.size() <= shape_.tokens && lane.pages.size() <= pages_per_lane_);
    const size_t first = index * shape_.tokens;
    std::ranges::copy(lane.tokens, &tokens[first]);
    std::iota(&positions[first], &positions[first] + lane.tokens.size(), lane.first_position);
    std::ranges::copy(lane.pages, &pages[index * pages_per_lane_]);
    row_count[0] = static_cast<int32_t>(first + lane.tokens.size());
    picks[index] = row_count[0] - 1;
    if (lane.wants_logits) pick_count[0] = static_cast<int32_t>(index + 1);
  }
  for (size_t group = 0; group < kMaxStateGroups && table_widths_[group] > 0; ++group) {
    const size_t width = table_widths_[group];
    const auto table = port(kDecoderInputs + group, shape_.lanes * width, -1);
    for (size_t index = 0; index < lanes.size(); ++index) {
      CHECK_LE(lanes[index].tables[group].size(), width);
      std::ranges::copy(lanes[index].tables[group], &table[index * width]);
    }
  }
}

std::optional<int32_t> DecoderProgram::Choice(Bytes output, size_t lane) const {
  const int32_t token = ViewAs<int32_t>(output.subspan(logits_offset_))[lane];
  const bool is_valid = std::isfinite(ViewAs<float>(output.subspan(sums_offset_.value()))[lane]) &&
                        static_cast<uint32_t>(token) < output_width_;
  return is_valid ? std::optional(token) : std::nullopt;
}

std::span<const float> DecoderProgram::Logits(Bytes output, size_t lane, size_t count) const {
  return ViewAs<float>(output.subspan(logits_offset_))
      .subspan(lane * output_width_, count * output_width_);
}

}  // namespace berth
