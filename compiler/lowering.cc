#include "compiler/lowering.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "compiler/layer_emitter.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint32_t kPageLength = 64;

// The operands of a program's ports.
struct Ports {
  std::vector<berth_operand> inputs;
  std::vector<berth_operand> outputs;
};
enum EncoderInput { kInputIds, kAttentionMask, kTokenTypeIds };
enum EncoderOutput { kHiddenStates, kEmbedding };

berth_tensor KvPage(const Transformer& model, const Target& target) {
  return MakeTensor(target.weight_type == BERTH_TYPE_F32 ? BERTH_TYPE_F32 : BERTH_TYPE_F16,
                    {kPageLength, model.kv_heads, model.head_width});
}

// Four bits in the output head cost more accuracy than anywhere else.
uint32_t HeadType(const Target& target) {
  return target.weight_type == BERTH_TYPE_Q4_0 ? uint32_t{BERTH_TYPE_Q8_0} : target.weight_type;
}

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

berth_operand PositionTable(const Transformer& model, uint32_t positions, LayerEmitter& emit) {
  return emit.Parameter({model.position_embedding.value().Rows(0, positions)}, BERTH_TYPE_F32);
}

// Only the chip that `has_head` computes the logits.
void EmitDecoder(const Transformer& model, const Target& target, const Ports& ports, bool has_head,
                 ParameterTable& parameters, LayerEmitter& emit) {
  const std::vector<berth_operand>& in = ports.inputs;
  const uint32_t rows = RowLength(in[kTokens].tensor);
  emit.SetRows(rows, in[kRowCount]);
  berth_operand rotation = kAbsent;
  if (model.rope) {
    // A table keeps trigonometry, and every kind of scaling, out of the drivers.
    const berth_tensor table =
        MakeTensor(BERTH_TYPE_F32, {target.context_length, model.head_width});
    rotation = emit.LookUp(in[kPositions],
                           parameters.Add({.name = "rope", .tensor = table, .rope = model.rope}));
  }
  const berth_operand placed =
      model.position_embedding
          ? emit.LookUp(in[kPositions], PositionTable(model, target.context_length, emit))
          : kAbsent;
  const bool is_tied = model.embedding.tensor == model.head.tensor;
  LayerEmitter::Merged x;
  x.sum = emit.LookUp(
      in[kTokens],
      emit.Parameter({model.embedding}, is_tied ? HeadType(target) : target.weight_type), placed);
  x.normed = emit.Norm(model.layers[0].attention_norm, x.sum);

  for (size_t i = 0; i < model.layers.size(); ++i) {
    const TransformerLayer& layer = model.layers[i];
    const berth_operand kv = {
        .space = BERTH_SPACE_KV, .location = i, .tensor = KvPage(model, target)};
    const berth_operand queries = emit.Emit(
        BERTH_OP_STORE_KV,
        {emit.Qkv(layer, x.normed), in[kPositions], in[kPages], kv, emit.Vector(layer.query_norm),
         emit.Vector(layer.key_norm), rotation, emit.Heads()},
        {model.norm_epsilon});
    berth_operand mixed = Reshaped(
        emit.Emit(BERTH_OP_PAGED_ATTENTION, {queries, in[kPositions], in[kPages], kv, emit.Heads()},
                  {layer.attention_scale}),
        {rows, model.heads * model.head_width});
    const bool is_last = i + 1 == model.layers.size();
    if (is_last) {
      // The KV is complete, so from here on only the row that each lane picked matters.
      emit.SetRows(RowLength(in[kPicks].tensor), in[kPickCount]);
      mixed = emit.Gather(in[kPicks], mixed);
      x.sum = emit.Gather(in[kPicks], x.sum);
    }
    x = emit.Merge(layer.output, mixed, x.sum, layer.ffn_norm);
    x = emit.Merge(layer.down, emit.Expand(layer, x.normed), x.sum,
                   is_last ? model.final_norm : model.layers[i + 1].attention_norm);
  }
  if (!has_head) return;
  emit.Emit(BERTH_OP_MATMUL,
            {x.normed, emit.Parameter({model.head}, HeadType(target)), kAbsent, kAbsent,
             ports.outputs[0]},
            {BERTH_ACTIVATION_NONE});
}

void EmitEncoder(const Transformer& model, const Target& target, const Ports& ports,
                 LayerEmitter& emit) {
  const Encoder& encoder = model.encoder.value();
  const berth_operand mask = ports.inputs[kAttentionMask];
  const auto rows = static_cast<uint32_t>(ElementCount(mask.tensor));
  emit.SetRows(rows, kAbsent);
  berth_operand x =
      emit.LookUp(ports.inputs[kInputIds], emit.Parameter({model.embedding}, target.weight_type));
  x = emit.LookUp(ports.inputs[kTokenTypeIds],
                  emit.Parameter({encoder.type_embedding}, BERTH_TYPE_F32), x);
  // The table is as long as a lane, so that each lane starts over in it.
  x = emit.Norm(encoder.embedding_norm,
                emit.LookUp(kAbsent, PositionTable(model, RowLength(mask.tensor), emit), x));
  for (const TransformerLayer& layer : model.layers) {
    const berth_operand mixed = emit.Emit(
        BERTH_OP_ATTENTION, {emit.Qkv(layer, x), mask, emit.Heads()}, {layer.attention_scale});
    x = emit.Merge(layer.output, Reshaped(mixed, {rows, model.heads * model.head_width}), x,
                   layer.attention_norm)
            .normed;
    const berth_operand out = &layer == &model.layers.back()
                                  ? Reshaped(ports.outputs[kHiddenStates], {rows, model.width})
                                  : kAbsent;
    x = emit.Merge(layer.down, emit.Expand(layer, x), x, layer.ffn_norm, out).normed;
  }
  emit.Emit(BERTH_OP_POOL, {x, mask, ports.outputs[kEmbedding]},
            {encoder.pools_first_token ? 1.0 : 0.0, encoder.normalizes ? 1.0 : 0.0});
}

}  // namespace

std::vector<std::vector<Recipe>> Lower(std::span<const Transformer> shards, const Target& target,
                                       manifest::Manifest& manifest) {
  const bool is_encoder = shards[0].encoder.has_value();
  if (!is_encoder) {
    manifest::Decoder& decoder = *manifest.mutable_decoder();
    decoder.set_context_length(target.context_length);
    decoder.set_page_length(kPageLength);
    decoder.set_vocabulary_size(shards[0].vocabulary_size);
  }
  std::vector<Ports> ports;
  for (const DecoderShape shape : target.shapes) {
    manifest::Program& program = *manifest.add_programs();
    program.add_segments();
    ports.push_back(is_encoder ? DeclareEncoder(shards[0], shape, program)
                               : DeclareDecoder(manifest.decoder(), shape, program));
    if (!is_encoder || shape.lanes == 1) continue;
    const auto single = std::ranges::find(target.shapes, shape.tokens, &DecoderShape::tokens);
    program.mutable_batch()->set_program(single - target.shapes.begin());
    program.mutable_batch()->set_lanes(shape.lanes);
  }

  std::vector<std::vector<Recipe>> recipes;
  for (const Transformer& shard : shards) {
    ParameterTable parameters;
    uint64_t workspace_bytes = 0;
    for (int i = 0; i < manifest.programs_size(); ++i) {
      LayerEmitter emit(shard, shards.size() > 1, target.weight_type, parameters);
      if (is_encoder) {
        EmitEncoder(shard, target, ports[i], emit);
      } else {
        EmitDecoder(shard, target, ports[i], /*has_head=*/recipes.empty(), parameters, emit);
      }
      manifest::Stream& stream = *manifest.mutable_programs(i)->mutable_segments(0)->add_streams();
      workspace_bytes = std::max(workspace_bytes, std::move(emit.stream()).Finish(stream));
    }
    manifest::Chip& chip = *manifest.add_chips();
    for (const Recipe& recipe : recipes.emplace_back(parameters.recipes())) {
      *chip.add_parameters()->mutable_tensor() = ToManifest(recipe.tensor);
    }
    for (size_t i = 0; !is_encoder && i < shard.layers.size(); ++i)
      *chip.add_kv() = ToManifest(KvPage(shard, target));
    *chip.mutable_reservations() = ComputeReservations(manifest, chip, workspace_bytes);
  }
  return recipes;
}

}  // namespace berth
