// What families build their graphs with.

#ifndef BERTH_COMPILER_FAMILIES_LAYERS_H_
#define BERTH_COMPILER_FAMILIES_LAYERS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/families/model.h"
#include "compiler/graph/builder.h"

namespace berth {

inline constexpr uint32_t kPageLength = 64;

// The weight and bias of a projection or a norm.
struct Affine {
  Affine Rows(uint32_t first, uint32_t count) const {
    return {weight.Rows(first, count), bias ? std::optional(bias->Rows(first, count)) : bias};
  }

  Slice weight;
  std::optional<Slice> bias;
};

struct Attention {
  Affine query;
  Affine key;
  Affine value;
  Affine output;
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  double scale = 1;
  // In a decoder: RMS norms of each head.
  std::optional<Slice> query_norm;
  std::optional<Slice> key_norm;
  double epsilon = 0;
  // In an encoder: what is added to the scores, [heads, tokens, tokens].
  Value score_bias;
};

struct FeedForward {
  std::optional<Affine> gate;
  Affine up;
  Affine down;
  uint32_t activation = BERTH_ACTIVATION_NONE;
};

// Gated feed-forward networks, of which a router chooses a few for each token.
struct Experts {
  Slice router;
  uint32_t chosen = 0;
  bool renormalizes = false;  // The chosen ones' weights add up to 1.
  uint32_t activation = BERTH_ACTIVATION_NONE;
  std::vector<Slice> gates;
  std::vector<Slice> ups;
  std::vector<Slice> downs;
};

// A GraphBuilder with one program's input ports, and with the layers that transformers have. Each
// takes and gives one row for each token of each lane, and names its nodes after its weights.
class Layers : public GraphBuilder {
 public:
  // `model` must outlive this.
  Layers(const Model& model, ProgramShape shape);

  const Model& model() const { return model_; }
  const ProgramShape& program() const { return shape_; }
  Value token_ids() const { return token_ids_; }

  Value EmbedTokens();
  Value EmbedTokenTypes(const Slice& table);
  // Row i of the table is for position i.
  Value EmbedPositions(const Slice& table);
  // Rows of a small table, which stays in f32.
  Value LookUp(Value ids, const Slice& table);

  Value RmsNorm(const Affine& norm, double epsilon, Value x);
  Value LayerNorm(const Affine& norm, double epsilon, Value x);
  // For a classifier's projections, which are small and stay in f32.
  Value Project(const Affine& projection, Value x, uint32_t activation = BERTH_ACTIVATION_NONE);

  // A decoder's attention is causal, has a KV cache, and uses the model's `rope`.
  Value Run(const Attention& attention, Value x);
  Value Run(const FeedForward& network, Value x);
  Value Run(const Experts& experts, Value x);

  // Adds what the model's task calls for. BuildProgram() calls it.
  void AddOutputs(Value hidden_states);

 private:
  void DeclareDecoder();
  void DeclareEncoder();
  void AddDecoderOutputs(Value hidden_states);
  void AddEncoderOutputs(Value hidden_states);

  // Names the nodes that follow after the module that is `levels` above the tensor.
  void NameAfter(const Slice& weight, int levels = 1);
  Slice AsStored(Slice slice) const;
  Value Weight(const std::optional<Slice>& slice, uint32_t stored_type = 0);
  void Bind(Node& node, size_t position, const Affine& projection);
  Value Norm(uint32_t op, const Affine& norm, double epsilon, Value x);
  Value EmitSublayer(Node node, Value x);
  Value RotationTable();

  const Model& model_;
  ProgramShape shape_;
  Value token_ids_;
  Value mask_;                        // Of an encoder.
  Value token_types_;                 // Likewise.
  std::vector<Value> decoder_ports_;  // By DecoderInput.
  Value rotation_table_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_LAYERS_H_
