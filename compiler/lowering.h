// Turns a transformer into programs.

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

// What to compile a model for.
struct Target {
  uint32_t weight_type = 0;
  uint32_t context_length = 0;
  std::vector<DecoderShape> shapes;  // One for each program, smallest first.
};

// Adds the programs to `manifest`, and a chip for each shard. Returns each chip's
// recipes by parameter id; the parameters are left without sections.
std::vector<std::vector<Recipe>> Lower(std::span<const Transformer> shards, const Target& target,
                                       manifest::Manifest& manifest);

}  // namespace berth

#endif  // BERTH_COMPILER_LOWERING_H_
