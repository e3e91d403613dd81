// The steps of a decoder's programs.

#ifndef BERTH_COMPILER_DECODER_EMITTER_H_
#define BERTH_COMPILER_DECODER_EMITTER_H_

#include <vector>

#include "compiler/layer_emitter.h"

namespace berth {

berth_tensor KvPage(const Transformer& model, const Target& target);
inline constexpr uint32_t kPageLength = 64;

// Takes some or all of a program's rows through the layers. Each step sets the emitter's rows.
class DecoderEmitter {
 public:
  // `inputs` go by DecoderInput.
  DecoderEmitter(LayerEmitter& emit, std::vector<berth_operand> inputs);

  // What the first layer takes.
  berth_operand Embed();
  // Up to attention's output projection.
  berth_operand Attend(size_t layer, berth_operand normed);
  // The rest of the last layer and the head, for the rows that are picked. `mixed` and `sum` have
  // all of the program's rows.
  void Conclude(berth_operand mixed, berth_operand sum, berth_operand logits);

  // All of the shard's layers, from `sum`. Only the last stage `concludes`, and gives `out` the
  // logits unless that is absent. Others give it the next stage's sum.
  void RunLayers(berth_operand sum, bool concludes, berth_operand out);

 private:
  void TakeRows();

  LayerEmitter& emit_;
  const Transformer& model_;
  std::vector<berth_operand> inputs_;
  berth_operand rotation_ = kAbsent;
};

}  // namespace berth

#endif  // BERTH_COMPILER_DECODER_EMITTER_H_
