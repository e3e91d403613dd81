#include "compiler/layer_emitter.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// "h.0.attn.c_attn.weight[0:768]". Equal names mean equal values.
void AppendName(std::string* out, const Slice& slice) {
  *out += slice.tensor;
  if (slice.rows != slice.tensor_rows)
    absl::StrAppend(out, "[", slice.first_row, ":", slice.first_row + slice.rows, "]");
  if (slice.columns != slice.tensor_columns) {
    absl::StrAppend(out, "[:,", slice.first_column, ":", slice.first_column + slice.columns, "]");
  }
}

}  // namespace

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

berth_operand LayerEmitter::Norm(const Affine& norm, berth_operand x, berth_operand out) {
  return Emit(model_.norm_op, {x, Vector(norm.weight), Vector(norm.bias), OrRows(out)},
              {model_.norm_epsilon});
}

berth_operand LayerEmitter::Qkv(const TransformerLayer& layer, berth_operand x) {
  return Reshaped(Project({layer.query, layer.key, layer.value}, x),
                  {rows_, model_.heads + 2 * model_.kv_heads, model_.head_width});
}

berth_operand LayerEmitter::Expand(const TransformerLayer& layer, berth_operand x) {
  if (!layer.gate) return Project({layer.up}, x, kAbsent, model_.activation);
  return Emit(BERTH_OP_GATED_MATMUL,
              {x, Parameter({layer.gate->weight}, weight_type_), Vector(layer.gate->bias),
               Parameter({layer.up.weight}, weight_type_), Vector(layer.up.bias),
               Rows(layer.up.weight.rows)},
              {static_cast<double>(model_.activation)});
}

LayerEmitter::Merged LayerEmitter::Merge(const Affine& projection, berth_operand x,
                                         berth_operand residual, const Affine& norm,
                                         berth_operand out) {
  if (!is_split_) {
    const berth_operand sum = Project({projection}, x, residual);
    return {sum, Norm(norm, sum, out)};
  }
  const berth_operand sum = Rows(model_.width);
  return {sum, Emit(BERTH_OP_ALL_REDUCE_NORM,
                    {Project({projection}, x), Vector(norm.weight), Vector(norm.bias), residual,
                     sum, OrRows(out)},
                    {model_.norm_epsilon, model_.norm_op == BERTH_OP_LAYER_NORM ? 1.0 : 0.0})};
}

berth_operand LayerEmitter::Heads() {
  return stream_.Temporary(
      {rows_, model_.kv_heads, model_.heads / model_.kv_heads, model_.head_width});
}

// Several projections of one input become one matmul. All or none have a bias.
berth_operand LayerEmitter::Project(const std::vector<Affine>& projections, berth_operand x,
                                    berth_operand residual, uint32_t activation) {
  std::vector<Slice> weights;
  std::vector<Slice> biases;
  for (const Affine& projection : projections) {
    weights.push_back(projection.weight);
    if (projection.bias) biases.push_back(*projection.bias);
  }
  const berth_operand weight = Parameter(weights, weight_type_);
  return Emit(
      BERTH_OP_MATMUL,
      {x, weight, Parameter(biases, BERTH_TYPE_F32), residual, Rows(weight.tensor.dimensions[0])},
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
  const std::string name = absl::StrJoin(slices, "+", AppendName);
  return parameters_.Add({.name = name, .tensor = tensor, .slices = std::move(slices)});
}

}  // namespace berth
