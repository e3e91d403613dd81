#include "compiler/families/layers.h"

#include <cmath>

#include "base/status.h"
#include "calbin/decoder.h"
#include "compiler/graph/sublayers.h"

namespace berth {

namespace {

Attributes AttributesOf(uint32_t activation, const Clamp& clamp) {
  if (clamp.limit == 0) return {{"activation", static_cast<double>(activation)}};
  return {{"limit", clamp.limit}, {"slope", clamp.slope}, {"up_offset", clamp.up_offset}};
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
  if (model_.is_gguf) slice.offset = 0;
  if (const auto kept = model_.kept_types.find(slice.tensor); kept != model_.kept_types.end())
    slice.kept_type = kept->second;
  return slice;
}

float Layers::TakeScale(Affine& projection) const {
  if (AsStored(projection.weight).kept_type == 0) return 1;
  if (projection.bias) projection.bias->scale = 1;
  return std::exchange(projection.weight.scale, 1);
}

Value Layers::Weight(const std::optional<Slice>& slice, uint32_t stored_type) {
  return slice ? Stored({AsStored(*slice)}, stored_type) : Value{};
}

Value Layers::EmbedTokens(const Slice& table) {
  NameAfter(table);
  Affine unscaled = {table};
  const float scale = TakeScale(unscaled);
  return Times(Op(BERTH_OP_EMBED, {token_ids_, Weight(unscaled.weight)}), scale);
}

Value Layers::EmbedTokenTypes(const Slice& table) { return LookUp(token_types_, table); }

Value Layers::EmbedPositions(const Slice& table) {
  if (!model_.is_encoder)
    return LookUp(decoder_ports_[kPositions], table.Rows(0, shape_.context_length));
  // The table is as long as a lane, so that each lane starts over in it.
  NameAfter(table);
  return Emit(BERTH_OP_EMBED, {{}, Weight(table.Rows(0, shape_.tokens), BERTH_TYPE_F32)}, {},
              {rows(), table.columns});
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

Value Layers::Linear(const Affine& projection, Value x, uint32_t activation) {
  NameAfter(projection.weight);
  return Op(BERTH_OP_MATMUL, {x, Weight(projection.weight), Weight(projection.bias)},
            {{"activation", static_cast<double>(activation)}});
}

Value Layers::GroupedLinear(std::vector<Slice> matrices, Value x) {
  NameAfter(matrices[0]);
  uint32_t stored_type = 0;
  for (Slice& matrix : matrices) {
    matrix = AsStored(std::move(matrix));
    // Blocks run along a stored row, so a transpose cannot keep them.
    if (matrix.storage == Slice::Storage::kTransposed && matrix.kept_type != 0)
      stored_type =
          std::exchange(matrix.kept_type, 0) == BERTH_TYPE_F32 ? BERTH_TYPE_F32 : BERTH_TYPE_F16;
  }
  return Op(BERTH_OP_GROUPED_MATMUL, {x, Stacked(*this, std::move(matrices), stored_type)});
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

Value Layers::Run(const Attention& attention, Value x) {
  NameAfter(attention.query.weight, 2);
  Node node = {kSelfAttention,
               std::vector<Value>(kAttentionOperands),
               {{"heads", static_cast<double>(attention.heads)},
                {"kv_heads", static_cast<double>(attention.kv_heads)},
                {"scale", attention.scale},
                {"epsilon", attention.epsilon}}};
  Affine output = attention.output;
  const float scale = TakeScale(output);
  Bind(node, kQueryWeight, attention.query);
  if (attention.key) Bind(node, kKeyWeight, *attention.key);
  if (attention.value) Bind(node, kValueWeight, *attention.value);
  Bind(node, kOutputWeight, output);
  if (model_.is_encoder) {
    node.inputs[kKeyMask] = mask_;
    node.inputs[kScoreBias] = attention.score_bias;
    return EmitSublayer(std::move(node), x);
  }
  const uint32_t head_width = output.weight.columns / attention.heads;
  const Cache cache = attention.cache
                          ? *attention.cache
                          : NewKvCache(attention.kv_heads, head_width, attention.window);
  if (cache.window > 0) node.attributes["window"] = static_cast<double>(cache.window);
  if (attention.is_gated) node.attributes["is_gated"] = 1.0;
  node.inputs[kKvPages] = cache.pages;
  node.inputs[kKvPositions] = positions();
  node.inputs[kKvPageTable] = cache.table;
  node.inputs[kQueryNorm] = Weight(attention.query_norm);
  node.inputs[kKeyNorm] = Weight(attention.key_norm);
  if (attention.normalizes_values) node.inputs[kValueNorm] = Ones(head_width);
  if (attention.rope) node.inputs[kRotationTable] = RotationTable(*attention.rope);
  node.inputs[kSinks] = Weight(attention.sinks);
  return Times(EmitSublayer(std::move(node), x), scale);
}

Value Layers::Run(const FeedForward& network, Value x) {
  NameAfter(network.down.weight, 2);
  Node node = {kFeedForward, std::vector<Value>(kFeedForwardOperands),
               AttributesOf(network.activation, network.clamp)};
  Affine down = network.down;
  const float scale = TakeScale(down);
  if (network.gate) Bind(node, kGateWeight, *network.gate);
  Bind(node, kUpWeight, network.up);
  Bind(node, kDownWeight, down);
  return Times(EmitSublayer(std::move(node), x), scale);
}

Value Layers::Run(const Experts& experts, Value x) {
  NameAfter(experts.ups[0], 4);
  const auto stack = [&](std::vector<Slice> matrices) {
    for (Slice& matrix : matrices) {
      matrix.kept_type = model_.kept_expert_type;
      matrix = AsStored(std::move(matrix));
    }
    return Stacked(*this, std::move(matrices));
  };
  Node node = {kExperts, std::vector<Value>(kFeedForwardOperands),
               AttributesOf(experts.activation, experts.clamp)};
  node.inputs[kGateWeight] = stack(experts.gates);
  node.inputs[kUpWeight] = stack(experts.ups);
  node.inputs[kDownWeight] = stack(experts.downs);
  for (size_t i = 0; i < experts.biases.size(); ++i)
    node.inputs[kGateWeight + 2 * i + 1] = Array(experts.biases[i]);
  if (experts.route) {
    node.inputs[kChoices] = experts.route->choices;
    node.inputs[kChoiceGates] = experts.route->gates;
  } else {
    // Rounding here would choose other experts.
    node.inputs[kRouter] = Array(experts.router);
    node.attributes["chosen"] = static_cast<double>(experts.chosen);
    node.attributes["renormalize"] = experts.renormalizes ? 1.0 : 0.0;
  }
  return EmitSublayer(std::move(node), x);
}

}  // namespace berth
