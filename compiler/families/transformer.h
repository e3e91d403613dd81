// A transformer in the terms that all families share. A family fills this in from
// its config alone; the rest of the compiler knows no family.

#ifndef BERTH_COMPILER_FAMILIES_TRANSFORMER_H_
#define BERTH_COMPILER_FAMILIES_TRANSFORMER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace berth {

// A rectangle of a checkpoint's tensor, seen as outputs by inputs.
struct Slice {
  enum class Storage {
    kMatrix,      // [outputs, inputs]
    kTransposed,  // [inputs, outputs]
    kVector,      // [outputs], seen as one column.
  };

  static Slice Matrix(std::string name, uint32_t rows, uint32_t columns,
                      Storage storage = Storage::kMatrix) {
    return {std::move(name), storage, rows, columns, 0, rows, 0, columns};
  }
  static Slice Vector(std::string name, uint32_t length) {
    return Matrix(std::move(name), length, 1, Storage::kVector);
  }

  Slice Columns(uint32_t first, uint32_t count) const {
    Slice part = *this;
    part.first_column += first;
    part.columns = count;
    return part;
  }
  Slice Rows(uint32_t first, uint32_t count) const {
    Slice part = *this;
    part.first_row += first;
    part.rows = count;
    return part;
  }

  std::string tensor;
  Storage storage = Storage::kMatrix;
  uint32_t tensor_rows = 0;
  uint32_t tensor_columns = 0;
  uint32_t first_row = 0;
  uint32_t rows = 0;
  uint32_t first_column = 0;
  uint32_t columns = 0;
  uint32_t kept_type = 0;  // If not 0, the type that it is stored in, and is to stay in.
  float scale = 1;         // Multiplies its values. All slices of one tensor have the same.
};

// The weight and bias of a projection or a norm.
struct Affine {
  Affine Rows(uint32_t first, uint32_t count) const {
    return {weight.Rows(first, count), bias ? std::optional(bias->Rows(first, count)) : bias};
  }

  Slice weight;
  std::optional<Slice> bias;
};

// Gated feed-forward networks, of which a router chooses a few for each token.
struct Experts {
  Slice router;
  uint32_t chosen = 0;
  bool renormalizes = false;  // The chosen ones' weights add up to 1.
  uint32_t first = 0;         // Which expert the lists start with.
  std::vector<Slice> gates;
  std::vector<Slice> ups;
  std::vector<Slice> downs;
};

struct TransformerLayer {
  Affine attention_norm;
  Affine query;
  Affine key;
  Affine value;
  std::optional<Slice> query_norm;
  std::optional<Slice> key_norm;
  double attention_scale = 1;
  Affine output;

  Affine ffn_norm;
  std::optional<Experts> experts;  // Instead of the next three.
  std::optional<Affine> gate;
  Affine up;
  Affine down;
};

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::vector<float> frequencies;  // Radians per position, for each pair of dimensions.
  float magnitude = 1;
};

// What an encoder has in the place of a final norm and a head. It attends in both
// directions, and its layers' norms follow their sublayers instead of preceding them.
struct Encoder {
  Slice type_embedding;
  Affine embedding_norm;
};

// How the states of a text's tokens become its embedding.
struct Pooling {
  enum class Mode { kMean, kFirstToken, kLastToken };

  Mode mode = Mode::kMean;  // kLastToken is for decoders, and the others are for encoders.
  bool normalizes = false;
};

struct Transformer {
  std::string family;
  uint32_t vocabulary_size = 0;
  uint32_t max_positions = 0;
  uint32_t width = 0;
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_width = 0;
  uint32_t norm_op = 0;  // A BERTH_OP_* value.
  double norm_epsilon = 0;
  uint32_t activation = 0;  // A BERTH_ACTIVATION_* value.

  Slice embedding;
  std::optional<Slice> position_embedding;
  std::optional<Rope> rope;
  std::vector<TransformerLayer> layers;
  std::optional<Encoder> encoder;
  // Set if the model embeds text. A decoder then does not use its head.
  std::optional<Pooling> pooling;
  Affine final_norm;
  Slice head;
  // The config says that the head is the embedding, so either may not be stored.
  bool ties_head = false;

  // What a checkpoint may put before the names above.
  std::string tensor_prefix;
  // Parts of the names of tensors that some checkpoints hold, and the model does not use.
  std::vector<std::string> ignored_tensors;
  // Endings of the names above, each with what older checkpoints have instead.
  std::vector<std::pair<std::string, std::string>> older_suffixes;
};

// Makes the model an embedder, whose checkpoint may still hold a head.
void SetPooling(const Pooling& pooling, Transformer& model);

// Visits each that names a tensor, and says whether that is the gain of a norm.
void ForEachSlice(Transformer& model, const std::function<void(Slice&, bool is_gain)>& visit);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_TRANSFORMER_H_
