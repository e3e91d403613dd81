#ifndef BERTH_COMPILER_OPTIONS_H_
#define BERTH_COMPILER_OPTIONS_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "compiler/source/progress.h"
#include "kernels/command.h"

namespace berth {

inline constexpr uint32_t kDefaultContextLimit = 8192;
inline constexpr uint32_t kMaxDecodeBatch = 256;

inline constexpr std::array<std::string_view, 4> kPartitionNames = {"tensor", "pipeline", "expert",
                                                                    "sequence"};

// All that the compiler knows of a driver.
struct DriverTarget {
  std::string name;
  // kUnimplemented, naming the op, if the driver lacks the command. Other errors end the compile.
  std::function<absl::Status(const Command&)> check_support;
  // For --fit: its first chip's memory, and what measure_tensor() says there.
  uint64_t memory_bytes = 0;
  std::function<absl::StatusOr<uint64_t>(uint32_t space, const berth_tensor&)> measure;
};

// The sizes that a symbolic dimension of an ONNX model may have.
struct DimensionRange {
  uint32_t least = 1;
  uint32_t most = 1;
};

struct CompileOptions {
  // f32, f16, bf16, q8 or q4. Empty keeps a GGUF file's types, and else means q8 for a decoder. For
  // an embedder it means f32: those are small, and their embeddings are compared with ones made
  // elsewhere.
  std::string weights;
  // f16 or q8, for keys and values. Empty means f16, or with f32 weights f32.
  std::string kv;
  // 0 takes the model's own, up to kDefaultContextLimit.
  uint32_t context_length = 0;
  // How many sequences each decode program has, or each of an encoder's batches.
  std::vector<uint32_t> batches = {1, 4, 8, 16};
  uint32_t longest_chunk = 256;  // Of a prompt, in tokens: 256, 512 or 1024.
  // If not 0, the memory of the target's chip. The two above and the KV room are then sized to it.
  uint64_t fit_bytes = 0;
  // How many chips the model is split over, and how.
  uint32_t chips = 1;
  std::string parallel = "tensor";
  bool assist = false;   // Adds ways to share prefill with a second device.
  std::string revision;  // Of a model on the hub: a branch, a tag or a commit. Empty means main.
  // For an ONNX model: whole shapes by input, and ranges by the name of a dimension.
  std::map<std::string, std::vector<uint32_t>> shapes;
  std::map<std::string, DimensionRange> ranges;
  // Fused ops that `target` lacks are decomposed. What it still lacks runs on `fallback`, which is
  // then the calbin's chip 1, or else fails the compile.
  std::optional<DriverTarget> target;
  std::optional<DriverTarget> fallback;
  std::filesystem::path dump;  // If set, a folder for each program's graph after each pass.
  // Is told what a person should know of the result, such as how the ops were split.
  std::function<void(std::string_view)> report = [](std::string_view) {};
  Progress progress = IgnoreProgress;
  WarningHandler warn = IgnoreWarning;
};

}  // namespace berth

#endif  // BERTH_COMPILER_OPTIONS_H_
