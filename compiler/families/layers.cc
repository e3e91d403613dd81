#include "compiler/families/layers.h"

#include <cmath>

#include "base/status.h"
#include "calbin/decoder.h"
#include "compiler/graph/sublayers.h"

namespace berth {
namespace {

// A row of cosines and sines for each position. A table keeps trigonometry, and every kind of
// scaling, out of the drivers.
absl::StatusOr<std::string> Rotations(const Rope& rope, uint32_t positions) {
  const size_t half = rope.frequencies.size();
  std::string bytes(size_t{positions} * 2 * half * sizeof(float), '\0');
  const std::span table = MutableViewAs<float>(AsMutableBytes(bytes));
  for (size_t position = 0; position < positions; ++position) {
    const std::span row = table.subspan(position * 2 * half);
    for (size_t i = 0; i < half; ++i) {
      const double angle = static_cast<float>(position) * rope.frequencies[i];
      row[i] = static_cast<float>(std::cos(angle)) * rope.magnitude;
      row[i + half] = static_cast<float>(std::sin(angle)) * rope.magnitude;
      if (!std::isfinite(row[i]) || !std::isfinite(row[i + half]))
        return Invalid("the model's rotary settings give a NaN or an infinity");
    }
  }
  return bytes;
}

}  // namespace

Layers::Layers(const Model& model, ProgramShape shape) : model_(model), shape_(shape) {
  model.is_encoder ? DeclareEncoder() : DeclareDecoder();
}

void Layers::NameAfter(const Slice& weight, int levels) {
  std::string_view name = weight.tensor;
  while (levels-- > 0) name = name.substr(0, name.rfind('.'));
  SetLayer(std::string(name));
}

Slice Layers::AsStored(Slice slice) const {
  if (model_.transposes_nothing && slice.storage == Slice::Storage::kTransposed)
    slice.storage = Slice::Storage::kMatrix;
  if (const auto kept = model_.kept_types.find(slice.tensor); kept != model_.kept_types.end())
    slice.kept_type = kept->second;
  return slice;
}

Value Layers::Weight(const std::optional<Slice>& slice, uint32_t stored_type) {
  return slice ? Stored({AsStored(*slice)}, stored_type) : Value{};
}

Value Layers::EmbedTokens() {
  NameAfter(model_.embedding);
  return Op(BERTH_OP_EMBED, {token_ids_, Weight(model_.embedding)});
}

Value Layers::EmbedTokenTypes(const Slice& table) { return LookUp(token_types_, table); }

Value Layers::EmbedPositions(const Slice& table) {
  if (!model_.is_encoder)
    return LookUp(decoder_ports_[kPositions], table.Rows(0, shape_.context_length));
  // The table is as long as a lane, so that each lane starts over in it.
  NameAfter(table);
  return Emit(BERTH_OP_EMBED, {{}, Weight(table.Rows(0, shape_.tokens), BERTH_TYPE_F32)}, {},
              {size(token_ids_), table.columns});
}

Value Layers::LookUp(Value ids, const Slice& table) {
  NameAfter(table);
  return Op(BERTH_OP_EMBED, {ids, Weight(table, BERTH_TYPE_F32)});
}

Value Layers::Norm(uint32_t op, const Affine& norm, double epsilon, Value x) {
  NameAfter(norm.weight);
  return Op(op, {x, Weight(norm.weight), Weight(norm.bias)}, {{"epsilon", epsilon}});
}

Value Layers::RmsNorm(const Affine& norm, double epsilon, Value x) {
  return Norm(BERTH_OP_RMS_NORM, norm, epsilon, x);
}

Value Layers::LayerNorm(const Affine& norm, double epsilon, Value x) {
  return Norm(BERTH_OP_LAYER_NORM, norm, epsilon, x);
}

Value Layers::Project(const Affine& projection, Value x, uint32_t activation) {
  NameAfter(projection.weight);
  return Op(BERTH_OP_MATMUL,
            {x, Weight(projection.weight, BERTH_TYPE_F32), Weight(projection.bias)},
            {{"activation", static_cast<double>(activation)}});
}

void Layers::Bind(Node& node, size_t position, const Affine& projection) {
  node.inputs[position] = Weight(projection.weight);
  node.inputs[position + 1] = Weight(projection.bias);
}

Value Layers::EmitSublayer(Node node, Value x) {
  if (!model_.is_encoder) node.inputs[BERTH_ROW_COUNT] = decoder_ports_[kRowCount];
  node.inputs[kSublayerX] = x;
  return Emit(std::move(node), {{.shape = shape(x)}});
}

Value Layers::RotationTable() {
  if (!model_.rope || rotation_table_) return rotation_table_;
  return rotation_table_ = Lazy(
             BERTH_TYPE_F32, {shape_.context_length, 2 * std::ssize(model_.rope->frequencies)},
             {.name = "rope",
              .read = [rope = *model_.rope,
                       positions = shape_.context_length] { return Rotations(rope, positions); },
              .stored_type = BERTH_TYPE_F32});
}

Value Layers::Run(const Attention& attention, Value x) {
  NameAfter(attention.query.weight, 2);
  Node node = {kSelfAttention,
               std::vector<Value>(kAttentionOperands),
               {{"heads", static_cast<double>(attention.heads)},
                {"kv_heads", static_cast<double>(attention.kv_heads)},
                {"scale", attention.scale},
                {"epsilon", attention.epsilon}}};
  Bind(node, kQueryWeight, attention.query);
  Bind(node, kKeyWeight, attention.key);
  Bind(node, kValueWeight, attention.value);
  Bind(node, kOutputWeight, attention.output);
  if (model_.is_encoder) {
    node.inputs[kKeyMask] = mask_;
    node.inputs[kScoreBias] = attention.score_bias;
    return EmitSublayer(std::move(node), x);
  }
  node.inputs[kKvPages] = NewValue(
      {.shape = {kPageLength, attention.kv_heads, attention.query.weight.rows / attention.heads},
       .is_kv = true});
  node.inputs[kKvPositions] = decoder_ports_[kPositions];
  node.inputs[kKvPageTable] = decoder_ports_[kPages];
  node.inputs[kQueryNorm] = Weight(attention.query_norm);
  node.inputs[kKeyNorm] = Weight(attention.key_norm);
  node.inputs[kRotationTable] = RotationTable();
  return EmitSublayer(std::move(node), x);
}

Value Layers::Run(const FeedForward& network, Value x) {
  NameAfter(network.down.weight, 2);
  Node node = {kFeedForward,
               std::vector<Value>(kFeedForwardOperands),
               {{"activation", static_cast<double>(network.activation)}}};
  if (network.gate) Bind(node, kGateWeight, *network.gate);
  Bind(node, kUpWeight, network.up);
  Bind(node, kDownWeight, network.down);
  return EmitSublayer(std::move(node), x);
}

Value Layers::Run(const Experts& experts, Value x) {
  NameAfter(experts.router, 2);
  const auto stack = [&](std::vector<Slice> matrices) {
    for (Slice& matrix : matrices) matrix = AsStored(std::move(matrix));
    return Stacked(*this, std::move(matrices));
  };
  Node node = {kExperts,
               std::vector<Value>(kFeedForwardOperands),
               {{"activation", static_cast<double>(experts.activation)},
                {"chosen", static_cast<double>(experts.chosen)},
                {"renormalize", experts.renormalizes ? 1.0 : 0.0}}};
  node.inputs[kGateWeight] = stack(experts.gates);
  node.inputs[kUpWeight] = stack(experts.ups);
  node.inputs[kDownWeight] = stack(experts.downs);
  // Rounding here would choose other experts.
  node.inputs[kRouter] = Weight(experts.router, BERTH_TYPE_F32);
  return EmitSublayer(std::move(node), x);
}

}  // namespace berth
