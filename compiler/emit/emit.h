// Turns graphs that have been through every pass into a manifest's programs and chips.

#ifndef BERTH_COMPILER_EMIT_EMIT_H_
#define BERTH_COMPILER_EMIT_EMIT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"
#include "proto/manifest.pb.h"

namespace berth {

// Another way to run a program, in which chip 1 stands for a helper.
struct AssistGraph {
  Graph graph;
  uint32_t percent = 0;
  uint32_t least_rows = 0;
  std::map<std::string, std::vector<int32_t>> trial;  // By port. Zeros fill the rest of the input.
};

struct ProgramGraphs {
  Graph graph;
  std::optional<manifest::Batch> batch;
  std::vector<AssistGraph> assists;
};

// A parameter's stored form, and where its values come from.
struct Recipe {
  berth_tensor tensor;
  std::shared_ptr<const Constant> constant;
  uint32_t read_type = BERTH_TYPE_F32;  // Of what Constant::read gives.
};

// Adds the programs and their chips to `manifest`. Returns each chip's recipes by parameter id, and
// last the helper's, if there is one. The parameters are left without sections.
absl::StatusOr<std::vector<std::vector<Recipe>>> EmitPrograms(
    std::span<const ProgramGraphs> programs, manifest::Manifest& manifest);

}  // namespace berth

#endif  // BERTH_COMPILER_EMIT_EMIT_H_
