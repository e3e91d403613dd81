#include "compiler/layer_emitter.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/partition.h"
#include "kernels/tensor.h"

namespace berth {

berth_operand LayerEmitter::Emit(uint32_t op, std::vector<berth_operand> operands,
                                 std::vector<double> attributes) {
  operands.insert(operands.begin(), row_count_);
  return stream_.Emit(op, std::move(operands), std::move(attributes));
}

berth_operand LayerEmitter::LookUp(berth_operand ids, berth_operand table, berth_operand addend) {
  if (ids.space != BERTH_SPACE_NONE) ids = Reshaped(ids, {rows_});
  return Emit(BERTH_OP_EMBED, {ids, table, addend, Rows(RowLength(table.tensor))});
}

berth_operand LayerEmitter::Gather(berth_operand ids, berth_operand x) {
  return Emit(BERTH_OP_GATHER, {ids, x, Rows(RowLength(x.tensor))});
}

berth_operand LayerEmitter::Add(berth_operand x, berth_operand residual, berth_operand out) {
  const uint32_t width = RowLength(x.tensor);
  return Emit(BERTH_OP_MIX,
              {Reshaped(x, {rows_, 1, width}), kAbsent, residual, OrRows(out, width)});
}

berth_operand LayerEmitter::Norm(const Affine& norm, berth_operand x, berth_operand out) {
  return Emit(model_.norm_op,
              {x, Vector(norm.weight), Vector(norm.bias), OrRows(out, model_.width)},
              {model_.norm_epsilon});
}

berth_operand LayerEmitter::Qkv(const TransformerLayer& layer, berth_operand x) {
  // Only those of one type can be one matmul.
  std::vector<std::vector<Affine>> runs;
  for (const Affine& next : {layer.query, layer.key, layer.value}) {
    if (runs.empty() || TypeOf(runs.back()[0].weight) != TypeOf(next.weight)) runs.emplace_back();
    runs.back().push_back(next);
  }
  berth_operand all = Project(runs[0], x);
  for (const std::vector<Affine>& run : std::span(runs).subspan(1)) {
    const berth_operand more = Project(run, x);
    all = Emit(BERTH_OP_CONCAT, {all, more, Rows(RowLength(all.tensor) + RowLength(more.tensor))});
  }
  return Reshaped(all, {rows_, model_.heads + 2 * model_.kv_heads, model_.head_width});
}

berth_operand LayerEmitter::FeedForward(const TransformerLayer& layer, berth_operand x,
                                        berth_operand residual) {
  if (layer.experts) return MixExperts(*layer.experts, x, residual);
  for (uint32_t part = 0; part < target_.ffn_parts; ++part)
    residual = FeedForwardPart(layer, part, x, residual);
  return residual;
}

berth_operand LayerEmitter::FeedForwardPart(const TransformerLayer& layer, uint32_t part,
                                            berth_operand x, berth_operand residual,
                                            berth_operand out) {
  TransformerLayer own = {.gate = layer.gate, .up = layer.up, .down = layer.down};
  KeepChannels(target_.ffn_parts, part, own);
  const berth_operand expanded = !own.gate
                                     ? Project({own.up}, x, kAbsent, model_.activation)
                                     : Emit(BERTH_OP_GATED_MATMUL,
                                            {x, Matrix(own.gate->weight), Vector(own.gate->bias),
                                             Parameter({own.up.weight}, TypeOf(own.gate->weight)),
                                             Vector(own.up.bias), Rows(own.up.weight.rows)},
                                            {static_cast<double>(model_.activation)});
  return Project({own.down}, expanded, residual, BERTH_ACTIVATION_NONE, out);
}

berth_operand LayerEmitter::MixExperts(const Experts& experts, berth_operand x,
                                       berth_operand residual) {
  // Rounding here would choose other experts.
  const berth_operand scores = Emit(
      BERTH_OP_MATMUL,
      {x, Parameter({experts.router}, BERTH_TYPE_F32), kAbsent, kAbsent, Rows(experts.router.rows)},
      {BERTH_ACTIVATION_NONE});
  const berth_operand choices = Rows(experts.chosen);
  const berth_operand gates =
      Emit(BERTH_OP_ROUTE, {scores, choices, Rows(experts.chosen)},
           {experts.renormalizes ? 1.0 : 0.0, static_cast<double>(experts.first)});
  const berth_operand expanded =
      Emit(BERTH_OP_EXPERT_GATED_MATMUL,
           {x, choices, kAbsent, Stack(experts.gates), Stack(experts.ups),
            stream_.Temporary({rows_, experts.chosen, experts.ups[0].rows})},
           {static_cast<double>(model_.activation)});
  const berth_operand results =
      Emit(BERTH_OP_EXPERT_MATMUL, {expanded, choices, kAbsent, Stack(experts.downs),
                                    stream_.Temporary({rows_, experts.chosen, model_.width})});
  stream_.KeepAlive(x);  // With an expert budget, those two run again.
  return Emit(BERTH_OP_MIX, {results, gates, residual, Rows(model_.width)});
}

berth_operand LayerEmitter::Stack(const std::vector<Slice>& matrices) {
  const Slice& first = matrices[0];
  const auto count = static_cast<uint32_t>(matrices.size());
  return parameters_.Add({.name = absl::StrCat(NameOf(first), " and ", count - 1, " more"),
                          .tensor = MakeTensor(TypeOf(first), {count, first.rows, first.columns}),
                          .slices = matrices});
}

LayerEmitter::Merged LayerEmitter::EndAttention(const TransformerLayer& layer, berth_operand mixed,
                                                berth_operand residual, const Affine& norm,
                                                berth_operand out) {
  return Merge(Project({layer.output}, mixed, is_split() ? kAbsent : residual), residual, norm,
               out);
}

LayerEmitter::Merged LayerEmitter::EndFeedForward(const TransformerLayer& layer, berth_operand x,
                                                  berth_operand residual, const Affine& norm,
                                                  berth_operand out) {
  return Merge(FeedForward(layer, x, is_split() ? kAbsent : residual), residual, norm, out);
}

LayerEmitter::Merged LayerEmitter::Merge(berth_operand part, berth_operand residual,
                                         const Affine& norm, berth_operand out) {
  if (!is_split()) return {part, Norm(norm, part, out)};
  const berth_operand sum = Rows(model_.width);
  return {sum, Emit(BERTH_OP_ALL_REDUCE_NORM,
                    {part, Vector(norm.weight), Vector(norm.bias), residual, sum,
                     OrRows(out, model_.width)},
                    {model_.norm_epsilon, model_.norm_op == BERTH_OP_LAYER_NORM ? 1.0 : 0.0})};
}

berth_operand LayerEmitter::Heads() {
  return stream_.Temporary(
      {rows_, model_.kv_heads, model_.heads / model_.kv_heads, model_.head_width});
}

// Several projections of one input become one matmul. All or none have a bias.
berth_operand LayerEmitter::Project(const std::vector<Affine>& projections, berth_operand x,
                                    berth_operand residual, uint32_t activation,
                                    berth_operand out) {
  std::vector<Slice> weights;
  std::vector<Slice> biases;
  for (const Affine& projection : projections) {
    weights.push_back(projection.weight);
    if (projection.bias) biases.push_back(*projection.bias);
  }
  const berth_operand weight = Parameter(weights, TypeOf(weights[0]));
  return Emit(BERTH_OP_MATMUL,
              {x, weight, Parameter(biases, BERTH_TYPE_F32), residual,
               OrRows(out, weight.tensor.dimensions[0])},
              {static_cast<double>(activation)});
}

berth_operand LayerEmitter::Vector(const std::optional<Slice>& slice) {
  return slice ? Parameter({*slice}, BERTH_TYPE_F32) : kAbsent;
}

berth_operand LayerEmitter::Parameter(std::vector<Slice> slices, uint32_t type) {
  if (slices.empty()) return kAbsent;
  uint32_t rows = 0;
  for (const Slice& slice : slices) rows += slice.rows;
  const berth_tensor tensor = slices[0].storage == Slice::Storage::kVector
                                  ? MakeTensor(type, {rows})
                                  : MakeTensor(type, {rows, slices[0].columns});
  const std::string name = absl::StrJoin(
      slices, "+", [](std::string* out, const Slice& slice) { *out += NameOf(slice); });
  return parameters_.Add({.name = name, .tensor = tensor, .slices = std::move(slices)});
}

}  // namespace berth
