// BERT's graph, for the families that differ from it in names, embeddings and heads.

#ifndef BERTH_COMPILER_FAMILIES_BERT_H_
#define BERTH_COMPILER_FAMILIES_BERT_H_

#include <cstdint>
#include <string_view>

#include "compiler/families/config.h"

namespace berth {

// Layers whose norms follow their sublayers.
struct EncoderLayers {
  struct Names {
    std::string_view query, key, value, output, attention_norm, up, down, ffn_norm;
  };

  // From the sum of the embeddings, through their norm, to the last hidden states.
  Value Run(Layers& layers, Value x, Value score_bias = {}) const;

  uint32_t depth = 0;
  uint32_t heads = 0;
  uint32_t ffn_width = 0;
  uint32_t activation = BERTH_ACTIVATION_NONE;
  double epsilon = 0;
  std::string_view prefix;  // Before a layer's number.
  Names names;
};

// Refuses a count that does not divide `width`. The default is 12.
uint32_t ReadHeads(const Json& heads, uint32_t width);

// These two read BERT's keys. The model lacks its two functions.
Model ReadBertSizes(const Json& config, uint32_t default_vocabulary_size);
EncoderLayers ReadBertLayers(const Json& config, uint32_t width);

Slice TokenTypesOf(const Model& model);

}  // namespace berth

#endif  // BERTH_COMPILER_FAMILIES_BERT_H_
