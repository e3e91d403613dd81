#ifndef BERTH_COMPILER_COMPILE_H_
#define BERTH_COMPILER_COMPILE_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/source/progress.h"
#include "proto/manifest.pb.h"

namespace berth {

inline constexpr uint32_t kDefaultContextLimit = 8192;
inline constexpr uint32_t kMaxDecodeBatch = 256;

inline constexpr std::array<std::string_view, 3> kPartitionNames = {"tensor", "pipeline", "expert"};

struct CompileOptions {
  // f32, f16, bf16, q8 or q4. Empty keeps a GGUF file's types, and else means q8 for a decoder. For
  // an embedder it means f32: those are small, and their embeddings are compared with ones made
  // elsewhere.
  std::string weights;
  // 0 takes the model's own, up to kDefaultContextLimit.
  uint32_t context_length = 0;
  // How many sequences each decode program has, or each of an encoder's batches.
  std::vector<uint32_t> batches = {1, 4, 8, 16};
  // How many chips the model is split over, and how.
  uint32_t chips = 1;
  std::string parallel = "tensor";
  bool assist = false;   // Adds ways to share prefill with a second device.
  std::string revision;  // Of a model on the hub: a branch, a tag or a commit. Empty means main.
  Progress progress = IgnoreProgress;
  WarningHandler warn = IgnoreWarning;
};

// Compiles a folder, a GGUF file or a hub id. Memory use does not grow with the weights, and the
// same input gives the same file. On failure, whatever was at `output` stays.
absl::Status Compile(const std::string& source, const CompileOptions& options,
                     const std::filesystem::path& output);

// The programs, parameters and reservations that Compile() would give. It reads no weights, and so
// takes a head that the settings tie to be equal to the embedding.
absl::StatusOr<manifest::Manifest> Outline(const std::string& source,
                                           const CompileOptions& options);

// Compile(), into the user's cache, unless these files have been compiled there with
// these options before. Returns the calbin's path.
absl::StatusOr<std::filesystem::path> CompileCached(const std::string& source,
                                                    const CompileOptions& options);

}  // namespace berth

#endif  // BERTH_COMPILER_COMPILE_H_
