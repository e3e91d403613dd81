// The part of the compiler that all importers share: from graphs to a calbin.

#ifndef BERTH_COMPILER_BACKEND_H_
#define BERTH_COMPILER_BACKEND_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/emit/emit.h"
#include "compiler/golden.h"
#include "compiler/graph/graph.h"
#include "compiler/options.h"

namespace berth {

class Weights;

struct Pass {
  std::string_view name;
  std::function<absl::StatusOr<Graph>(Graph)> run;
};

// Runs `passes`, and then those that every program needs: quantize, lower, and with a target
// decompose and fall back. `weight_type` is for the matrices that have no type of their own. With
// `options.dump`, it writes the graph there as it came and after each pass.
absl::StatusOr<Graph> RunPasses(Graph graph, std::span<const Pass> passes, uint32_t weight_type,
                                const CompileOptions& options);

// What an importer has found.
struct ImportedModel {
  // Gives every program, through RunPasses(). The golden comes from a model that is neither split
  // nor decomposed, so this may be called again with other options.
  std::function<absl::StatusOr<std::vector<ProgramGraphs>>(const CompileOptions&)> build_programs;
  // Is shown the manifest with its programs. Without it, AddTensorGolden() chooses the input.
  std::function<std::vector<GoldenInput>(const manifest::Manifest&)> golden_inputs;
  uint32_t weight_type = BERTH_TYPE_F32;  // It decides the golden's tolerance.
  const Weights* weights = nullptr;       // For constants that are slices of a checkpoint.
  std::optional<manifest::Decoder> decoder;
  // The sections of these names, where the model has them.
  std::optional<std::string> text;
  std::optional<std::string> task;
  std::vector<std::pair<std::string, std::string>> properties;  // For `berth inspect`.
};

// The programs, parameters and reservations alone. It reads no weights.
absl::StatusOr<manifest::Manifest> OutlineCalbin(const ImportedModel& model,
                                                 const CompileOptions& options);

// Verifies the calbin before it puts it in place. On failure, whatever was at `output` stays.
absl::Status WriteCalbin(const ImportedModel& model, const CompileOptions& options,
                         const std::filesystem::path& output);

}  // namespace berth

#endif  // BERTH_COMPILER_BACKEND_H_
