#ifndef BERTH_COMPILER_LAYER_EMITTER_H_
#define BERTH_COMPILER_LAYER_EMITTER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/families/transformer.h"
#include "compiler/graph.h"

namespace berth {

inline constexpr berth_operand kAbsent = {};

// Emits the parts that all transformers have, into one chip's stream of one program.
// This is where projections are fused. Each method returns its result.
class LayerEmitter {
 public:
  // With `is_split`, `model` is one of several shards.
  LayerEmitter(const Transformer& model, bool is_split, uint32_t weight_type,
               ParameterTable& parameters)
      : model_(model), is_split_(is_split), weight_type_(weight_type), parameters_(parameters) {}

  // For the commands that follow. `row_count` may be absent.
  void SetRows(uint32_t rows, berth_operand row_count) {
    rows_ = rows;
    row_count_ = row_count;
  }

  // Puts the row count before `operands`.
  berth_operand Emit(uint32_t op, std::vector<berth_operand> operands,
                     std::vector<double> attributes = {});

  berth_operand LookUp(berth_operand ids, berth_operand table, berth_operand addend = kAbsent);
  berth_operand Gather(berth_operand ids, berth_operand x);
  // Into `out`, or else a temporary. So too below.
  berth_operand Norm(const Affine& norm, berth_operand x, berth_operand out = kAbsent);
  // As the attention ops take it.
  berth_operand Qkv(const TransformerLayer& layer, berth_operand x);
  // The first half of the feed-forward network.
  berth_operand Expand(const TransformerLayer& layer, berth_operand x);

  struct Merged {
    berth_operand sum;
    berth_operand normed;
  };
  // Ends a sublayer: projects `x`, adds it over all chips and to `residual`, and norms that.
  Merged Merge(const Affine& projection, berth_operand x, berth_operand residual,
               const Affine& norm, berth_operand out = kAbsent);

  // Temporaries: a value for each query head, and plain rows.
  berth_operand Heads();
  berth_operand Rows(uint32_t width) { return stream_.Temporary({rows_, width}); }

  // Absent if there are no slices.
  berth_operand Parameter(std::vector<Slice> slices, uint32_t type);
  berth_operand Vector(const std::optional<Slice>& slice);

  StreamBuilder& stream() { return stream_; }

 private:
  berth_operand Project(const std::vector<Affine>& projections, berth_operand x,
                        berth_operand residual = kAbsent,
                        uint32_t activation = BERTH_ACTIVATION_NONE);
  berth_operand OrRows(berth_operand out) {
    return out.space != BERTH_SPACE_NONE ? out : Rows(model_.width);
  }

  const Transformer& model_;
  bool is_split_;
  uint32_t weight_type_;
  ParameterTable& parameters_;
  StreamBuilder stream_;
  uint32_t rows_ = 0;
  berth_operand row_count_ = kAbsent;
};

}  // namespace berth

#endif  // BERTH_COMPILER_LAYER_EMITTER_H_
