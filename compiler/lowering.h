// Turns a transformer into programs. This is where projections are fused and each
// parameter gets its type.

#ifndef BERTH_COMPILER_LOWERING_H_
#define BERTH_COMPILER_LOWERING_H_

#include <cstdint>
#include <span>
#include <vector>

#include "calbin/decoder.h"
#include "compiler/families/transformer.h"
#include "compiler/graph.h"
#include "proto/manifest.pb.h"

namespace berth {

// Adds the decoder, a program for each shape, and the chip to `manifest`. Returns
// the recipes of the chip's parameters, which are left without sections.
std::vector<Recipe> LowerDecoder(const Transformer& model, uint32_t weight_type,
                                 uint32_t context_length, std::span<const DecoderShape> shapes,
                                 manifest::Manifest& manifest);

}  // namespace berth

#endif  // BERTH_COMPILER_LOWERING_H_
