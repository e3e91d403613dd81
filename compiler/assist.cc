#include "compiler/assist.h"

#include <algorithm>

#include "base/status.h"
#include "calbin/conversions.h"
#include "compiler/decoder_emitter.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// What the host passes for one half.
struct Mailboxes {
  berth_operand question;
  std::vector<berth_operand> answers;  // By part.
};

class Wavefront {
 public:
  Wavefront(LayerEmitter& primary, LayerEmitter& helper, uint32_t share, manifest::Assist& assist)
      : primary_(primary),
        helper_(helper),
        layers_(primary.model().layers),
        own_parts_(kAssistParts - share),
        assist_(assist) {}

  // Turn i is for half i % 2 of layer i / 2. The last layer has only one row's network, and no
  // help.
  void Emit(const AssistedProgram& assisted, std::span<const Mailboxes> boxes) {
    const uint32_t rows = RowLength(assisted.inputs[kTokens].tensor) / 2;
    const Transformer& model = primary_.model();
    const berth_operand all_mixed =
        primary_.stream().Temporary({2 * rows, model.heads * model.head_width});
    const berth_operand all_sums = primary_.stream().Temporary({2 * rows, model.width});
    std::vector<DecoderEmitter> halves;
    std::array<berth_operand, 2> sums{};
    for (uint32_t turn = 0; turn < 2 * layers_.size(); ++turn) {
      const uint32_t half = turn % 2;
      const TransformerLayer& layer = layers_[turn / 2];
      manifest::Segment& segment = *assist_.add_primary();
      manifest::Stream& stream = *segment.add_streams();
      primary_.stream().Begin(stream);
      if (turn > 0 && turn <= 2 * layers_.size() - 2) {
        for (uint32_t part = 0; part < own_parts_; ++part)
          sums[1 - half] = primary_.FeedForwardPart(layers_[(turn - 1) / 2], part,
                                                    boxes[1 - half].question, sums[1 - half]);
      }
      if (turn < 2) {
        sums[half] =
            halves.emplace_back(primary_, InputsOf(assisted.inputs, half * rows, rows)).Embed();
      } else {
        segment.set_after(turn - 1);
        for (const berth_operand& answer : std::span(boxes[half].answers).subspan(own_parts_)) {
          *stream.add_receives() = HandoffOf(answer);
          sums[half] = primary_.Add(answer, sums[half]);
        }
      }
      const berth_operand mixed =
          halves[half].Attend(turn / 2, primary_.Norm(layer.attention_norm, sums[half]));
      if (&layer == &layers_.back()) {
        primary_.Add(mixed, kAbsent, RowsOf(all_mixed, half * rows, rows));
        primary_.Add(sums[half], kAbsent, RowsOf(all_sums, half * rows, rows));
        continue;
      }
      sums[half] =
          primary_.EndAttention(layer, mixed, sums[half], layer.ffn_norm, boxes[half].question).sum;
      *stream.add_sends() = HandoffOf(boxes[half].question);
      Help(layer, boxes[half], turn + 1);
    }
    halves[1].Conclude(all_mixed, all_sums, assisted.logits);
  }

 private:
  // Every row counts as live. One that has no token is masked, and does no harm.
  static std::vector<berth_operand> InputsOf(std::span<const berth_operand> whole, uint32_t first,
                                             uint32_t rows) {
    std::vector inputs(whole.begin(), whole.end());
    inputs[kTokens] = RowsOf(whole[kTokens], first, rows);
    inputs[kPositions] =
        Reshaped(RowsOf(Reshaped(whole[kPositions], {2 * rows}), first, rows), {1, rows});
    inputs[kRowCount] = kAbsent;
    return inputs;
  }

  void Help(const TransformerLayer& layer, const Mailboxes& boxes, uint32_t after) {
    manifest::Segment& segment = *assist_.add_helper();
    segment.set_after(after);
    manifest::Stream& stream = *segment.add_streams();
    helper_.stream().Begin(stream);
    helper_.SetRows(boxes.question.tensor.dimensions[0], kAbsent);
    *stream.add_receives() = HandoffOf(boxes.question);
    for (uint32_t part = own_parts_; part < kAssistParts; ++part)
      *stream.add_sends() = HandoffOf(
          helper_.FeedForwardPart(layer, part, boxes.question, kAbsent, boxes.answers[part]));
  }

  LayerEmitter& primary_;
  LayerEmitter& helper_;
  const std::vector<TransformerLayer>& layers_;
  uint32_t own_parts_;
  manifest::Assist& assist_;
};

}  // namespace

absl::Status CheckAssistable(const Transformer& model, const Target& target) {
  const auto refuse = [](std::string_view why) {
    return Invalid("--assist does not apply: ", why);
  };
  const auto is_narrow = [](const TransformerLayer& layer) {
    return layer.up.weight.rows < kAssistParts;
  };
  if (model.pooling) return refuse("it is for the prompts of decoders that generate");
  if (target.chips > 1) return refuse("it is for a model on one chip");
  if (model.layers.size() < 2)
    return refuse("the last layer gets no help, and the model has no other");
  if (std::ranges::any_of(model.layers, is_narrow))
    return refuse("it splits dense feed-forward networks, which not every layer has");
  return target.context_length < kPageLength ? refuse("the context is too short for it to pay")
                                             : absl::OkStatus();
}

std::pair<uint64_t, uint64_t> AddAssists(const Transformer& model, const Target& target,
                                         const AssistedProgram& assisted, ParameterTable& primary,
                                         ParameterTable& helper) {
  const uint32_t rows = RowLength(assisted.inputs[kTokens].tensor);
  PortBuilder ports(assisted.program);
  std::array<Mailboxes, 2> boxes;
  for (Mailboxes& half : boxes) {
    half.question = ports.AddMailbox({rows / 2, model.width});
    while (half.answers.size() < kAssistParts)
      half.answers.push_back(ports.AddMailbox({rows / 2, model.width}));
  }
  std::pair<uint64_t, uint64_t> workspaces;
  for (uint32_t share = 1; share <= kAssistParts; ++share) {
    manifest::Assist& assist = *assisted.program.add_assists();
    assist.set_percent(100 * share / kAssistParts);
    assist.set_least_rows(rows * 3 / 4);
    LayerEmitter own(model, target, primary);
    LayerEmitter other(model, target, helper);
    Wavefront(own, other, share, assist).Emit(assisted, boxes);
    workspaces.first = std::max(workspaces.first, std::move(own.stream()).Finish());
    workspaces.second = std::max(workspaces.second, std::move(other.stream()).Finish());
  }
  return workspaces;
}

// Only the golden's page may be written, so the rows are that page's tokens over and over.
void AddTrialInputs(std::span<const int32_t> prompt, manifest::Manifest& manifest) {
  for (manifest::Program& program : *manifest.mutable_programs()) {
    if (program.assists().empty()) continue;
    std::string input(program.input_bytes(), '\0');
    const auto port = [&](DecoderInput which) {
      return MutableViewAs<int32_t>(AsMutableBytes(input).subspan(program.inputs(which).offset()));
    };
    const uint32_t rows = program.inputs(kTokens).tensor().dimensions(0);
    for (uint32_t row = 0; row < rows; ++row) {
      port(kTokens)[row] = prompt[row % kPageLength % prompt.size()];
      port(kPositions)[row] = static_cast<int32_t>(row % kPageLength);
    }
    port(kRowCount)[0] = static_cast<int32_t>(rows);
    port(kPicks)[0] = static_cast<int32_t>(rows - kPageLength + prompt.size() - 1);
    port(kPickCount)[0] = 1;
    for (manifest::Assist& assist : *program.mutable_assists()) assist.set_trial_input(input);
  }
}

}  // namespace berth
