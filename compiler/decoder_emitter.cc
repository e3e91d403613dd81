#include "compiler/decoder_emitter.h"

#include "kernels/tensor.h"

namespace berth {
namespace {

// Four bits in the output head cost more accuracy than anywhere else.
berth_operand Head(LayerEmitter& emit) {
  const Slice& head = emit.model().head;
  const bool is_widened = head.kept_type == 0 && emit.target().weight_type == BERTH_TYPE_Q4_0;
  return is_widened ? emit.Parameter({head}, BERTH_TYPE_Q8_0) : emit.Matrix(head);
}

}  // namespace

berth_tensor KvPage(const Transformer& model, const Target& target) {
  return MakeTensor(target.weight_type == BERTH_TYPE_F32 ? BERTH_TYPE_F32 : BERTH_TYPE_F16,
                    {kPageLength, model.kv_heads, model.head_width});
}

DecoderEmitter::DecoderEmitter(LayerEmitter& emit, std::vector<berth_operand> inputs)
    : emit_(emit), model_(emit.model()), inputs_(std::move(inputs)) {
  if (!model_.rope) return;
  TakeRows();
  // A table keeps trigonometry, and every kind of scaling, out of the drivers.
  const berth_tensor table =
      MakeTensor(BERTH_TYPE_F32, {emit.target().context_length, model_.head_width});
  rotation_ =
      emit.LookUp(inputs_[kPositions],
                  emit.parameters().Add({.name = "rope", .tensor = table, .rope = model_.rope}));
}

void DecoderEmitter::TakeRows() {
  emit_.SetRows(RowLength(inputs_[kTokens].tensor), inputs_[kRowCount]);
}

berth_operand DecoderEmitter::Embed() {
  TakeRows();
  berth_operand placed = kAbsent;
  if (model_.position_embedding) {
    const Slice table = model_.position_embedding->Rows(0, emit_.target().context_length);
    placed = emit_.LookUp(inputs_[kPositions], emit_.Parameter({table}, BERTH_TYPE_F32));
  }
  const bool is_tied = model_.embedding.tensor == model_.head.tensor;
  return emit_.LookUp(inputs_[kTokens], is_tied ? Head(emit_) : emit_.Matrix(model_.embedding),
                      placed);
}

berth_operand DecoderEmitter::Attend(size_t layer, berth_operand normed) {
  TakeRows();
  const TransformerLayer& own = model_.layers[layer];
  const berth_operand kv = {
      .space = BERTH_SPACE_KV, .location = layer, .tensor = KvPage(model_, emit_.target())};
  const berth_operand queries = emit_.Emit(
      BERTH_OP_STORE_KV,
      {emit_.Qkv(own, normed), inputs_[kPositions], inputs_[kPages], kv,
       emit_.Vector(own.query_norm), emit_.Vector(own.key_norm), rotation_, emit_.Heads()},
      {model_.norm_epsilon});
  const berth_operand mixed = emit_.Emit(
      BERTH_OP_PAGED_ATTENTION, {queries, inputs_[kPositions], inputs_[kPages], kv, emit_.Heads()},
      {own.attention_scale});
  return Reshaped(mixed, {mixed.tensor.dimensions[0], model_.heads * model_.head_width});
}

void DecoderEmitter::Conclude(berth_operand mixed, berth_operand sum, berth_operand logits) {
  // The KV is complete, so from here on only the row that each lane picked matters.
  emit_.SetRows(RowLength(inputs_[kPicks].tensor), inputs_[kPickCount]);
  const TransformerLayer& layer = model_.layers.back();
  mixed = emit_.Gather(inputs_[kPicks], mixed);
  LayerEmitter::Merged x =
      emit_.EndAttention(layer, mixed, emit_.Gather(inputs_[kPicks], sum), layer.ffn_norm);
  x = emit_.EndFeedForward(layer, x.normed, x.sum, model_.final_norm);
  if (logits.space == BERTH_SPACE_NONE) return;
  if (model_.pooling) {
    // An embedder's programs have one lane, so the count of rows serves as a mask that keeps its
    // pick.
    emit_.Emit(BERTH_OP_POOL, {x.normed, Reshaped(inputs_[kRowCount], {1, 1}), logits},
               {1.0, model_.pooling->normalizes ? 1.0 : 0.0});
    return;
  }
  emit_.Emit(BERTH_OP_MATMUL, {x.normed, Head(emit_), kAbsent, kAbsent, logits},
             {BERTH_ACTIVATION_NONE});
}

void DecoderEmitter::RunLayers(berth_operand sum, bool concludes, berth_operand out) {
  TakeRows();
  LayerEmitter::Merged x = {sum, emit_.Norm(model_.layers[0].attention_norm, sum)};
  for (size_t i = 0;; ++i) {
    const TransformerLayer& layer = model_.layers[i];
    const bool is_last = i + 1 == model_.layers.size();
    const berth_operand mixed = Attend(i, x.normed);
    if (is_last && concludes) return Conclude(mixed, x.sum, out);
    x = emit_.EndAttention(layer, mixed, x.sum, layer.ffn_norm);
    if (is_last) break;
    x = emit_.EndFeedForward(layer, x.normed, x.sum, model_.layers[i + 1].attention_norm);
  }
  emit_.Add(emit_.FeedForward(model_.layers.back(), x.normed, x.sum), kAbsent, out);
}

}  // namespace berth
