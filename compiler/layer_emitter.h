#ifndef BERTH_COMPILER_LAYER_EMITTER_H_
#define BERTH_COMPILER_LAYER_EMITTER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/families/transformer.h"
#include "compiler/graph.h"
#include "compiler/target.h"

namespace berth {

inline constexpr berth_operand kAbsent = {};

// Emits the parts that all transformers have, into one chip's stream of one program.
// This is where projections are fused. Each method returns its result, which goes into
// any `out` that is given, or else a temporary.
class LayerEmitter {
 public:
  // `model` is the chip's shard.
  LayerEmitter(const Transformer& model, const Target& target, ParameterTable& parameters)
      : model_(model), target_(target), parameters_(parameters) {}

  const Transformer& model() const { return model_; }
  const Target& target() const { return target_; }
  ParameterTable& parameters() { return parameters_; }
  StreamBuilder& stream() { return stream_; }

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
  // Without `residual`, it is a copy.
  berth_operand Add(berth_operand x, berth_operand residual, berth_operand out = kAbsent);
  berth_operand Norm(const Affine& norm, berth_operand x, berth_operand out = kAbsent);
  // As the attention ops take it.
  berth_operand Qkv(const TransformerLayer& layer, berth_operand x);

  // The feed-forward network of `x`, or one of the target's parts of it, plus any `residual`.
  berth_operand FeedForward(const TransformerLayer& layer, berth_operand x, berth_operand residual);
  berth_operand FeedForwardPart(const TransformerLayer& layer, uint32_t part, berth_operand x,
                                berth_operand residual, berth_operand out = kAbsent);

  struct Merged {
    berth_operand sum;
    berth_operand normed;
  };
  // These two end a sublayer: they add its result over all chips and to `residual`, and norm that.
  Merged EndAttention(const TransformerLayer& layer, berth_operand mixed, berth_operand residual,
                      const Affine& norm, berth_operand out = kAbsent);
  Merged EndFeedForward(const TransformerLayer& layer, berth_operand x, berth_operand residual,
                        const Affine& norm, berth_operand out = kAbsent);

  // Temporaries: a value for each query head, and plain rows.
  berth_operand Heads();
  berth_operand Rows(uint32_t width) { return stream_.Temporary({rows_, width}); }

  // Absent if there are no slices.
  berth_operand Parameter(std::vector<Slice> slices, uint32_t type);
  berth_operand Matrix(const Slice& slice) { return Parameter({slice}, TypeOf(slice)); }
  berth_operand Vector(const std::optional<Slice>& slice);

 private:
  // Whether each chip has a part of every sum.
  bool is_split() const { return target_.chips > 1 && target_.parallel != Parallel::kPipeline; }
  uint32_t TypeOf(const Slice& slice) const {
    return slice.kept_type != 0 ? slice.kept_type : target_.weight_type;
  }
  berth_operand OrRows(berth_operand out, uint32_t width) {
    return out.space != BERTH_SPACE_NONE ? out : Rows(width);
  }

  berth_operand Project(const std::vector<Affine>& projections, berth_operand x,
                        berth_operand residual = kAbsent,
                        uint32_t activation = BERTH_ACTIVATION_NONE, berth_operand out = kAbsent);
  berth_operand Stack(const std::vector<Slice>& matrices);
  berth_operand MixExperts(const Experts& experts, berth_operand x, berth_operand residual);
  // `part` has the residual already, unless is_split().
  Merged Merge(berth_operand part, berth_operand residual, const Affine& norm, berth_operand out);

  const Transformer& model_;
  const Target& target_;
  ParameterTable& parameters_;
  StreamBuilder stream_;
  uint32_t rows_ = 0;
  berth_operand row_count_ = kAbsent;
};

}  // namespace berth

#endif  // BERTH_COMPILER_LAYER_EMITTER_H_
