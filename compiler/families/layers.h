// What families build their graphs with.

#ifndef BERTH_COMPILER_FAMILIES_LAYERS_H_
#define BERTH_COMPILER_FAMILIES_LAYERS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "calbin/decoder.h"
#include "compiler/families/model.h"
#include "compiler/graph/builder.h"

namespace berth {

// The weight and bias of a projection or a norm.
struct Affine {
  Affine Rows(uint32_t first, uint32_t count) const {
    return {weight.Rows(first, count), bias ? std::optional(bias->Rows(first, count)) : bias};
  }

  Slice weight;
  std::optional<Slice> bias;
};

// Where a layer keeps what it needs of earlier tokens.
struct Cache {
  Value pages;
  Value table;                // The port that lists a lane's pages.
  uint32_t window = 0;        // 0 if it keeps every token.
  uint32_t block_length = 1;  // It has one entry for so many tokens.
};

struct Attention {
  Affine query;
  // In a decoder, one without values uses its keys as values too. One without keys reads a `cache`
  // that an earlier layer has filled.
  std::optional<Affine> key;
  std::optional<Affine> value;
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
  // The rest is for decoders.
  bool normalizes_values = false;  // With no gain.
  std::optional<Rope> rope;        // It may cover only the start of a head.
  uint32_t window = 0;
  std::optional<Slice> sinks;
  bool is_gated = false;  // Each query is followed by gates, whose sigmoids multiply its result.
  std::optional<Cache> cache;  // By default it gets a new one, for its `window`.
};

// A gated network whose gate stays below `limit`, and whose up projection stays within it. Their
// product is gate * sigmoid(slope * gate) * (up + up_offset).
struct Clamp {
  double limit = 0;  // 0 for a network that has its activation instead.
  double slope = 1;
  double up_offset = 0;
};

struct FeedForward {
  std::optional<Affine> gate;
  Affine up;
  Affine down;
  uint32_t activation = BERTH_ACTIVATION_NONE;
  Clamp clamp;
};

// Each row's experts and their weights, both [rows, chosen].
struct Route {
  Value choices;
  Value gates;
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
  std::optional<Route> route;  // Takes the place of `router`, `chosen` and `renormalizes`.
  Clamp clamp;
  // With a clamp, there may be biases of the gates, ups and downs, with a row for each expert.
  std::vector<Slice> biases;
};

// What RotateHeads() does to each head.
struct HeadChange {
  Value norm;  // The gain of an RMS norm.
  double epsilon = 0;
  const Rope* rope = nullptr;
  uint32_t first = 0;  // Of the elements that are rotated.
  bool is_adjacent = false;
  bool is_inverse = false;
  uint32_t lag = 0;  // It is rotated as if it were so many positions earlier.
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
  // One for each token of each lane. Unlike a value's shape, it stays right after a mistake.
  int64_t rows() const { return size(token_ids_); }

  // A decoder's.
  Value positions() const { return decoder_ports_[kPositions]; }

  // Names the nodes that follow after the module that is `levels` above the tensor.
  void NameAfter(const Slice& weight, int levels = 1);
  // A tensor in f32, for a norm or a general op.
  Value Array(const Slice& slice) { return Weight(slice, BERTH_TYPE_F32); }

  Value EmbedTokens() { return EmbedTokens(model_.embedding); }
  Value EmbedTokens(const Slice& table);
  Value EmbedTokenTypes(const Slice& table);
  // Row i of the table is for position i.
  Value EmbedPositions(const Slice& table);
  // Rows of a small table, which stays in f32.
  Value LookUp(Value ids, const Slice& table);

  Value RmsNorm(const Affine& norm, double epsilon, Value x);
  Value LayerNorm(const Affine& norm, double epsilon, Value x);
  Value Linear(const Affine& projection, Value x, uint32_t activation = BERTH_ACTIVATION_NONE);
  // Takes [rows, groups, inputs], and multiplies each group by its own matrix.
  Value GroupedLinear(std::vector<Slice> matrices, Value x);
  // For routers and a classifier's projections, which are small and stay in f32.
  Value Project(const Affine& projection, Value x, uint32_t activation = BERTH_ACTIVATION_NONE);

  // A decoder's attention is causal, and has a KV cache.
  Value Run(const Attention& attention, Value x);
  Value Run(const FeedForward& network, Value x);
  Value Run(const Experts& experts, Value x);

  // ---- For layers that keep other state. These are in layers_state.cc. ----

  Cache NewKvCache(uint32_t kv_heads, uint32_t head_width, uint32_t window);
  // One of entries, for `latent_attention` and `select_entries`.
  Cache NewEntryCache(uint32_t width, uint32_t window, uint32_t block_length = 1);
  // Returns the positions, for what is to come after the store. `after` is such a result too.
  Value Store(const Cache& cache, Value entries, Value after = {});
  // Runs a recurrent op, with a state of its own. `more` are the inputs after the state.
  Value Scan(uint32_t op, Value x, Shape state, const std::vector<Value>& more,
             Attributes attributes);
  // Takes [rows, heads * head_width] in any shape, and gives [rows, heads, head_width].
  Value RotateHeads(Value x, int64_t head_width, const HeadChange& change);

  // Adds what the model's task calls for. BuildProgram() calls it.
  void AddOutputs(Value hidden_states);

 private:
  void DeclareDecoder();
  // Those that the state groups so far call for, and that it does not have yet.
  void AddDecoderPorts();
  void DeclareEncoder();
  void AddDecoderOutputs(Value hidden_states);
  void AddEncoderOutputs(Value hidden_states);

  Slice AsStored(Slice slice) const;
  // A tensor that stays in its type cannot be scaled. This takes the scale out of such a
  // projection, and returns it for the caller to apply.
  float TakeScale(Affine& projection) const;
  Value Weight(const std::optional<Slice>& slice, uint32_t stored_type = 0);
  void Bind(Node& node, size_t position, const Affine& projection);
  Value Norm(uint32_t op, const Affine& norm, double epsilon, Value x);
  Value EmitSublayer(Node node, Value x);
  Value RotationTable(const Rope& rope);
  // Returns the group's number and its port. The first to ask for a group adds it.
  std::pair<uint32_t, Value> JoinGroup(const manifest::StateGroup& group);
  Cache NewCache(ValueInfo page, uint32_t window);

  const Model& model_;
  ProgramShape shape_;
  Value token_ids_;
  Value mask_;                        // Of an encoder.
  Value token_types_;                 // Likewise.
  std::vector<Value> decoder_ports_;  // By DecoderInput.
  std::map<std::string, Value> rotation_tables_;
  std::map<std::pair<Value, uint32_t>, Value> rotations_;  // By table and lag.
};

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_LAYERS_H_
