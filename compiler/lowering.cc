#include "compiler/lowering.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "compiler/assist.h"
#include "compiler/decoder_emitter.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// The operands of a program's ports.
struct Ports {
  std::vector<berth_operand> inputs;
  std::vector<berth_operand> outputs;
  // What one stage of a pipeline hands to the next.
  berth_operand passed_on = kAbsent;
};
enum EncoderInput { kInputIds, kAttentionMask, kTokenTypeIds };
enum EncoderOutput { kHiddenStates, kEmbedding };

Ports DeclareDecoder(const manifest::Decoder& decoder, DecoderShape shape,
                     manifest::Program& program) {
  program.set_name(shape.tokens == 1 ? absl::StrCat("decode_b", shape.lanes)
                                     : absl::StrCat("prefill_", shape.tokens));
  PortBuilder builder(program);
  Ports ports;
  for (const NamedTensor& input : DecoderInputs(decoder, shape)) {
    ports.inputs.push_back(builder.AddInput(input.name, input.tensor));
  }
  const NamedTensor logits = DecoderOutput(decoder, shape);
  ports.outputs.push_back(builder.AddOutput(logits.name, logits.tensor));
  return ports;
}

// The names are those that transformers gives them.
Ports DeclareEncoder(const Transformer& model, DecoderShape shape, manifest::Program& program) {
  const auto [lanes, tokens] = shape;
  program.set_name(absl::StrCat("encode_", tokens, lanes > 1 ? absl::StrCat("_b", lanes) : ""));
  PortBuilder builder(program);
  const berth_tensor row = MakeTensor(BERTH_TYPE_I32, {lanes, tokens});
  const Ports ports = {
      .inputs = {builder.AddInput("input_ids", row), builder.AddInput("attention_mask", row),
                 builder.AddInput("token_type_ids", row)},
      .outputs = {
          builder.AddOutput("last_hidden_state",
                            MakeTensor(BERTH_TYPE_F32, {lanes, tokens, model.width})),
          builder.AddOutput("embedding", MakeTensor(BERTH_TYPE_F32, {lanes, model.width}))}};
  for (manifest::Port& port : *program.mutable_inputs()) port.set_padded_axis(1);
  program.mutable_outputs(kHiddenStates)->set_padded_axis(1);
  program.mutable_inputs(kInputIds)->set_index_limit(model.vocabulary_size);
  program.mutable_inputs(kAttentionMask)->set_index_limit(2);
  program.mutable_inputs(kTokenTypeIds)->set_index_limit(model.encoder.value().type_embedding.rows);
  program.mutable_inputs(kTokenTypeIds)->set_zeros_if_absent(true);
  return ports;
}

void EmitEncoder(const Ports& ports, LayerEmitter& emit) {
  const Transformer& model = emit.model();
  const Encoder& encoder = model.encoder.value();
  const berth_operand mask = ports.inputs[kAttentionMask];
  const auto rows = static_cast<uint32_t>(ElementCount(mask.tensor));
  emit.SetRows(rows, kAbsent);
  berth_operand x = emit.LookUp(ports.inputs[kInputIds], emit.Matrix(model.embedding));
  x = emit.LookUp(ports.inputs[kTokenTypeIds],
                  emit.Parameter({encoder.type_embedding}, BERTH_TYPE_F32), x);
  // The table is as long as a lane, so that each lane starts over in it.
  const Slice positions = model.position_embedding.value().Rows(0, RowLength(mask.tensor));
  x = emit.Norm(encoder.embedding_norm,
                emit.LookUp(kAbsent, emit.Parameter({positions}, BERTH_TYPE_F32), x));
  for (const TransformerLayer& layer : model.layers) {
    const berth_operand mixed = emit.Emit(
        BERTH_OP_ATTENTION, {emit.Qkv(layer, x), mask, emit.Heads()}, {layer.attention_scale});
    x = emit.EndAttention(layer, Reshaped(mixed, {rows, model.heads * model.head_width}), x,
                          layer.attention_norm)
            .normed;
    const berth_operand out = &layer == &model.layers.back()
                                  ? Reshaped(ports.outputs[kHiddenStates], {rows, model.width})
                                  : kAbsent;
    x = emit.EndFeedForward(layer, x, x, layer.ffn_norm, out).normed;
  }
  const Pooling& pooling = model.pooling.value();
  emit.Emit(
      BERTH_OP_POOL, {x, mask, ports.outputs[kEmbedding]},
      {pooling.mode == Pooling::Mode::kFirstToken ? 1.0 : 0.0, pooling.normalizes ? 1.0 : 0.0});
}

// A stage of a pipeline has a segment to itself. Other shards share the only one.
void EmitDecoder(const Ports& ports, uint32_t chip, manifest::Stream& stream, LayerEmitter& emit) {
  const bool is_stage = emit.target().parallel == Parallel::kPipeline;
  const bool starts = !is_stage || chip == 0;
  const bool concludes = !is_stage || chip + 1 == emit.target().chips;
  DecoderEmitter decoder(emit, ports.inputs);
  if (!starts) *stream.add_receives() = HandoffOf(ports.passed_on);
  if (!concludes) *stream.add_sends() = HandoffOf(ports.passed_on);
  const bool has_head = is_stage || chip == 0;
  decoder.RunLayers(starts ? decoder.Embed() : ports.passed_on, concludes,
                    !concludes ? ports.passed_on
                    : has_head ? ports.outputs[0]
                               : kAbsent);
}

std::vector<Ports> DeclarePrograms(const Transformer& model, const Target& target,
                                   manifest::Manifest& manifest) {
  if (!model.encoder) {
    manifest::Decoder& decoder = *manifest.mutable_decoder();
    decoder.set_context_length(target.context_length);
    decoder.set_page_length(kPageLength);
    decoder.set_vocabulary_size(model.vocabulary_size);
    if (model.pooling) decoder.set_embedding_width(model.width);
  }
  const uint32_t stages = target.parallel == Parallel::kPipeline ? target.chips : 1;
  std::vector<Ports> ports;
  for (const DecoderShape shape : target.shapes) {
    manifest::Program& program = *manifest.add_programs();
    for (uint32_t i = 0; i < stages; ++i) {
      manifest::Segment& segment = *program.add_segments();
      for (uint32_t chip = 0; chip < target.chips; ++chip) segment.add_streams();
    }
    ports.push_back(model.encoder ? DeclareEncoder(model, shape, program)
                                  : DeclareDecoder(manifest.decoder(), shape, program));
    if (stages > 1) {
      ports.back().passed_on =
          PortBuilder(program).AddMailbox({shape.lanes * shape.tokens, model.width});
      program.mutable_outputs(0)->set_chip(stages - 1);
    }
    if (!model.encoder || shape.lanes == 1) continue;
    const auto single = std::ranges::find(target.shapes, shape.tokens, &DecoderShape::tokens);
    program.mutable_batch()->set_program(single - target.shapes.begin());
    program.mutable_batch()->set_lanes(shape.lanes);
  }
  return ports;
}

}  // namespace

std::vector<std::vector<Recipe>> Lower(std::span<const Transformer> shards, const Target& target,
                                       manifest::Manifest& manifest) {
  const std::vector<Ports> ports = DeclarePrograms(shards[0], target, manifest);
  std::vector<std::vector<Recipe>> recipes;
  const auto describe = [&](const ParameterTable& parameters, uint64_t workspace_bytes,
                            manifest::Chip& chip) {
    for (const Recipe& recipe : recipes.emplace_back(parameters.recipes()))
      *chip.add_parameters()->mutable_tensor() = ToManifest(recipe.tensor);
    *chip.mutable_reservations() = ComputeReservations(manifest, chip, workspace_bytes);
  };
  for (int index = 0; const Transformer& shard : shards) {
    ParameterTable parameters;
    uint64_t workspace_bytes = 0;
    for (int i = 0; i < manifest.programs_size(); ++i) {
      LayerEmitter emit(shard, target, parameters);
      manifest::Stream& stream =
          *manifest.mutable_programs(i)
               ->mutable_segments(target.parallel == Parallel::kPipeline ? index : 0)
               ->mutable_streams(index);
      emit.stream().Begin(stream);
      shard.encoder ? EmitEncoder(ports[i], emit) : EmitDecoder(ports[i], index, stream, emit);
      workspace_bytes = std::max(workspace_bytes, std::move(emit.stream()).Finish());
    }
    ++index;
    manifest::Chip& chip = *manifest.add_chips();
    for (size_t i = 0; !shard.encoder && i < shard.layers.size(); ++i)
      *chip.add_kv() = ToManifest(KvPage(shard, target));
    if (target.ffn_parts == 1) {
      describe(parameters, workspace_bytes, chip);
      continue;
    }
    // The last program is the largest prefill.
    ParameterTable shared;
    const auto [own_bytes, helper_bytes] = AddAssists(
        shard, target,
        {*manifest.mutable_programs()->rbegin(), ports.back().inputs, ports.back().outputs[0]},
        parameters, shared);
    describe(parameters, std::max(workspace_bytes, own_bytes), chip);
    describe(shared, helper_bytes, *manifest.mutable_helper());
  }
  return recipes;
}

}  // namespace berth
