#include "compiler/lowering.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint32_t kPageLength = 64;
constexpr berth_operand kAbsent = {};

berth_tensor KvPage(const Transformer& model, uint32_t weight_type) {
  return MakeTensor(weight_type == BERTH_TYPE_F32 ? BERTH_TYPE_F32 : BERTH_TYPE_F16,
                    {kPageLength, model.kv_heads, model.head_width});
}

// Emits one program.
class ProgramLowering {
 public:
  ProgramLowering(const Transformer& model, uint32_t weight_type, ParameterTable& parameters)
      : model_(model), weight_type_(weight_type), parameters_(parameters) {}

  // Returns the size of its workspace.
  uint64_t Lower(const manifest::Decoder& decoder, DecoderShape shape,
                 manifest::Program& program) && {
    program.set_name(shape.tokens == 1 ? absl::StrCat("decode_b", shape.lanes)
                                       : absl::StrCat("prefill_", shape.tokens));
    PortBuilder ports(program);
    std::ranges::transform(DecoderInputs(decoder, shape), inputs_.begin(),
                           [&](const auto& port) { return ports.AddInput(port.name, port.tensor); });
    const NamedTensor output = DecoderOutput(decoder, shape);
    const berth_operand logits = ports.AddOutput(output.name, output.tensor);

    rows_ = shape.lanes * shape.tokens;
    row_count_ = inputs_[kRowCount];
    berth_operand x = Embed(decoder.context_length());
    for (size_t i = 0; i < model_.layers.size(); ++i) {
      const TransformerLayer& layer = model_.layers[i];
      x = Project({layer.output}, Attend(i, Norm(layer.attention_norm, x)), x);
      x = Project({layer.down}, Expand(layer, Norm(layer.ffn_norm, x)), x);
    }

    // From here on, only the row that each lane picked matters.
    rows_ = shape.lanes;
    row_count_ = inputs_[kPickCount];
    x = stream_.Emit(BERTH_OP_GATHER, {row_count_, inputs_[kPicks], x, Rows(model_.width)});
    stream_.Emit(BERTH_OP_MATMUL,
                 {row_count_, Norm(model_.final_norm, x), Parameter({model_.head}, HeadType()),
                  kAbsent, kAbsent, logits},
                 {BERTH_ACTIVATION_NONE});
    return std::move(stream_).Finish(*program.add_segments()->add_streams());
  }

 private:
  // Four bits in the output head cost more accuracy than anywhere else.
  uint32_t HeadType() const {
    return weight_type_ == BERTH_TYPE_Q4_0 ? uint32_t{BERTH_TYPE_Q8_0} : weight_type_;
  }

  berth_operand Embed(uint32_t context_length) {
    const berth_operand positions = Reshaped(inputs_[kPositions], {rows_});
    const auto look_up = [&](berth_operand ids, berth_operand table, berth_operand addend) {
      return stream_.Emit(BERTH_OP_EMBED,
                          {row_count_, ids, table, addend, Rows(table.tensor.dimensions[1])});
    };
    if (model_.rope) {
      // A table keeps trigonometry and every kind of scaling out of the drivers.
      const berth_operand table =
          parameters_.Add({.name = "rope",
                           .tensor = MakeTensor(BERTH_TYPE_F32, {context_length, model_.head_width}),
                           .rope = model_.rope});
      rotation_ = look_up(positions, table, kAbsent);
    }
    berth_operand addend = kAbsent;
    if (model_.position_embedding) {
      addend = look_up(positions,
                       Parameter({model_.position_embedding->Rows(0, context_length)}, BERTH_TYPE_F32),
                       kAbsent);
    }
    const bool is_head = model_.embedding.tensor == model_.head.tensor;
    return look_up(inputs_[kTokens],
                   Parameter({model_.embedding}, is_head ? HeadType() : weight_type_), addend);
  }

  berth_operand Attend(size_t index, berth_operand x) {
    const TransformerLayer& layer = model_.layers[index];
    const uint32_t groups = model_.kv_heads;
    const uint32_t width = model_.head_width;
    const berth_operand kv = {
        .space = BERTH_SPACE_KV, .location = index, .tensor = KvPage(model_, weight_type_)};
    const auto heads = [&] { return stream_.Temporary({rows_, groups, model_.heads / groups, width}); };

    const berth_operand qkv = Reshaped(Project({layer.query, layer.key, layer.value}, x),
                                       {rows_, model_.heads + 2 * groups, width});
    const berth_operand queries =
        stream_.Emit(BERTH_OP_STORE_KV,
                     {row_count_, qkv, inputs_[kPositions], inputs_[kPages], kv,
                      Vector(layer.query_norm), Vector(layer.key_norm), rotation_, heads()},
                     {model_.norm_epsilon});
    const berth_operand mixed =
        stream_.Emit(BERTH_OP_PAGED_ATTENTION,
                     {row_count_, queries, inputs_[kPositions], inputs_[kPages], kv, heads()},
                     {layer.attention_scale});
    return Reshaped(mixed, {rows_, model_.heads * width});
  }

  // The first half of the feed-forward network.
  berth_operand Expand(const TransformerLayer& layer, berth_operand x) {
    if (!layer.gate) return Project({layer.up}, x, kAbsent, model_.activation);
    return stream_.Emit(BERTH_OP_GATED_MATMUL,
                        {row_count_, x, Parameter({layer.gate->weight}, weight_type_),
                         Vector(layer.gate->bias), Parameter({layer.up.weight}, weight_type_),
                         Vector(layer.up.bias), Rows(layer.up.weight.rows)},
                        {static_cast<double>(model_.activation)});
  }

  // Several projections of one input become one matmul. All or none have a bias.
  berth_operand Project(const std::vector<Affine>& projections, berth_operand x,
                        berth_operand residual = kAbsent,
                        uint32_t activation = BERTH_ACTIVATION_NONE) {
    std::vector<Slice> weights;
    std::vector<Slice> biases;
    for (const Affine& projection : projections) {
      weights.push_back(projection.weight);
      if (projection.bias) biases.push_back(*projection.bias);
    }
    const berth_operand weight = Parameter(weights, weight_type_);
    return stream_.Emit(BERTH_OP_MATMUL,
                        {row_count_, x, weight, Parameter(biases, BERTH_TYPE_F32), residual,
                         Rows(weight.tensor.dimensions[0])},
                        {static_cast<double>(activation)});
  }

  berth_operand Norm(const Affine& norm, berth_operand x) {
    return stream_.Emit(model_.norm_op,
                        {row_count_, x, Vector(norm.weight), Vector(norm.bias), Rows(model_.width)},
                        {model_.norm_epsilon});
  }

  berth_operand Vector(const std::optional<Slice>& slice) {
    return slice ? Parameter({*slice}, BERTH_TYPE_F32) : kAbsent;
  }

  berth_operand Parameter(std::vector<Slice> slices, uint32_t type) {
    if (slices.empty()) return kAbsent;
    std::string name = slices[0].tensor;
    uint32_t rows = 0;
    for (const Slice& slice : slices) {
      if (slice.tensor != slices[0].tensor) absl::StrAppend(&name, "+", slice.tensor);
      rows += slice.rows;
    }
    const berth_tensor tensor = slices[0].storage == Slice::Storage::kVector
                                    ? MakeTensor(type, {rows})
                                    : MakeTensor(type, {rows, slices[0].columns});
    return parameters_.Add({.name = name, .tensor = tensor, .slices = std::move(slices)});
  }

  berth_operand Rows(uint32_t width) { return stream_.Temporary({rows_, width}); }

  const Transformer& model_;
  uint32_t weight_type_;
  ParameterTable& parameters_;
  StreamBuilder stream_;
  std::array<berth_operand, kDecoderInputs> inputs_{};
  berth_operand rotation_ = kAbsent;
  // Of the part of the program that is being emitted.
  uint32_t rows_ = 0;
  berth_operand row_count_ = kAbsent;
};

}  // namespace

std::vector<Recipe> LowerDecoder(const Transformer& model, uint32_t weight_type,
                                 uint32_t context_length, std::span<const DecoderShape> shapes,
                                 manifest::Manifest& manifest) {
  manifest::Decoder& decoder = *manifest.mutable_decoder();
  decoder.set_context_length(context_length);
  decoder.set_page_length(kPageLength);
  decoder.set_vocabulary_size(model.vocabulary_size);

  ParameterTable parameters;
  uint64_t workspace_bytes = 0;
  for (const DecoderShape shape : shapes) {
    workspace_bytes = std::max(workspace_bytes, ProgramLowering(model, weight_type, parameters)
                                                    .Lower(decoder, shape, *manifest.add_programs()));
  }
  manifest::Chip& chip = *manifest.add_chips();
  for (const Recipe& recipe : parameters.recipes()) {
    *chip.add_parameters()->mutable_tensor() = ToManifest(recipe.tensor);
  }
  for (size_t i = 0; i < model.layers.size(); ++i) {
    *chip.add_kv() = ToManifest(KvPage(model, weight_type));
  }
  *chip.mutable_reservations() = ComputeReservations(manifest, chip, workspace_bytes);
  return parameters.recipes();
}

}  // namespace berth
