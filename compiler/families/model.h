// What a family makes of a config.json: a few facts, and a function that builds the graph.

#ifndef BERTH_COMPILER_FAMILIES_MODEL_H_
#define BERTH_COMPILER_FAMILIES_MODEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"

namespace berth {

class Layers;

inline constexpr uint32_t kPageLength = 64;

// Rotary position embedding, with any scaling already applied.
struct Rope {
  std::vector<float> frequencies;  // Radians per position, for each pair of dimensions.
  float magnitude = 1;
  // If there are any, these are for a context of more than `short_context` tokens.
  std::vector<float> long_frequencies;
  uint32_t short_context = 0;
  double score_scale = 1;  // What YaRN adds to the scale of DeepSeek's attention.
};

// How the states of a text's tokens become its embedding.
struct Pooling {
  enum class Mode { kMean, kFirstToken, kLastToken };

  Mode mode = Mode::kMean;  // kLastToken is for decoders, and the others are for encoders.
  bool normalizes = false;
};

struct Model {
  enum class Task { kNextToken, kEmbedding, kSequenceLabels, kTokenLabels };

  std::string family;
  uint32_t vocabulary_size = 0;
  uint32_t max_positions = 0;
  uint32_t width = 0;
  // An encoder attends in both directions, and so has no KV cache.
  bool is_encoder = false;
  uint32_t token_types = 2;  // Of an encoder. One that has none ignores them.
  // With a longer context, short texts would not give the results of transformers. 0 if any will
  // do.
  uint32_t exact_context = 0;
  uint32_t page_length = kPageLength;
  std::vector<std::string> warnings;  // For the person who compiles it.

  // Builds all from the tokens to their last hidden states, [rows, width].
  std::function<Value(Layers&)> hidden_states;
  // Of an encoder: from each text's first state to its logits.
  std::function<Value(Layers&, Value first_states)> classify;

  bool is_classifier() const { return task == Task::kSequenceLabels || task == Task::kTokenLabels; }

  Task task = Task::kNextToken;
  Pooling pooling;      // For kEmbedding.
  uint32_t labels = 0;  // For the last two tasks.

  Slice embedding;
  Slice head;            // For kNextToken.
  double logit_cap = 0;  // If not 0, the logits become cap * tanh(logits / cap).
  // The config says that the head is the embedding, so either may not be stored.
  bool ties_head = false;

  // What a checkpoint may put before the tensors' names.
  std::string tensor_prefix;
  // Parts of the names of tensors that some checkpoints hold, and the model need not use.
  std::vector<std::string> ignored_tensors;
  // Replacements, made in order, that turn other names for its tensors into its own. "^" stands for
  // the start of a name.
  std::vector<std::pair<std::string, std::string>> renames;
  // Endings of the tensors' names, each with what older checkpoints have instead.
  std::vector<std::pair<std::string, std::string>> older_suffixes;
  // Its tensors are arranged as llama.cpp has them. For one thing, a gain that transformers stores
  // less 1 is whole.
  bool is_gguf = false;
  // The tensors that stay in the type that they are stored in, and the type of all experts that do.
  std::map<std::string, uint32_t> kept_types;
  uint32_t kept_expert_type = 0;
};

// Makes the model an embedder, whose checkpoint may still hold a head.
void SetPooling(const Pooling& pooling, Model& model);

struct ProgramShape {
  uint32_t lanes = 1;
  uint32_t tokens = 1;
  uint32_t context_length = 0;
};

// A program as the family describes it, before any pass. A decoder's has the ports of
// calbin/decoder.h, and an encoder's has those that transformers gives it.
absl::StatusOr<Graph> BuildProgram(const Model& model, ProgramShape shape);

struct ModelTensor {
  Slice slice;           // Some or all of the tensor.
  bool is_gain = false;  // It is the weight of a norm.
};

// Each tensor that the model reads, once, in the order of its first use.
absl::StatusOr<std::vector<ModelTensor>> TensorsOf(const Model& model);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_MODEL_H_
