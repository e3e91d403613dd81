// Turns a transformer into programs.

#ifndef BERTH_COMPILER_LOWERING_H_
#define BERTH_COMPILER_LOWERING_H_

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/families/transformer.h"
#include "compiler/graph.h"
#include "compiler/target.h"
#include "proto/manifest.pb.h"

namespace berth {

// Adds the programs to `manifest`, and a chip for each shard. Returns each chip's
// recipes by parameter id, and last the helper's, if there is one. The parameters are
// left without sections.
std::vector<std::vector<Recipe>> Lower(std::span<const Transformer> shards, const Target& target,
                                       manifest::Manifest& manifest);

}  // namespace berth

#endif  // BERTH_COMPILER_LOWERING_H_
