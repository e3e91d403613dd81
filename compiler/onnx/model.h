// An ONNX file as plain structs, so that only model.cc and stored_tensor.cc need ONNX's headers.

#ifndef BERTH_COMPILER_ONNX_MODEL_H_
#define BERTH_COMPILER_ONNX_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/stored_tensor.h"

namespace onnx {
class ModelProto;
class NodeProto;
}  // namespace onnx

namespace berth::onnx_import {

inline constexpr int kOldestOpset = 11;
inline constexpr uint64_t kMaxFileBytes = INT32_MAX;  // Protobuf's own limit.
// Of all graphs and function bodies together, each time that they are used.
inline constexpr size_t kMaxNodes = 200'000;
// Of subgraphs and functions inside one another.
inline constexpr int kMaxDepth = 16;

int NewestOpset();

struct OnnxGraph;

// A single number is a list of one. Integers are kept within the range of i32.
struct OnnxAttribute {
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::string text;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<const OnnxGraph> graph;
};

struct OnnxNode {
  std::string type;  // Starts with its domain and a dot, unless that is ONNX's own.
  std::string name;  // That of its first output, if it has none.
  int opset = 0;
  // An empty name is an absent operand.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, OnnxAttribute, std::less<>> attributes;  // With ONNX's defaults.
  absl::Status status;  // Why it is not a valid use of its op.
  bool calls_local_function = false;
  std::shared_ptr<const onnx::NodeProto> proto;
};

struct Dimension {
  int64_t size = 0;  // If `name` is empty.
  std::string name;
};

struct OnnxPort {
  std::string name;
  OnnxType type = OnnxType::kUndefined;  // Also for what is not a tensor.
  std::optional<std::vector<Dimension>> shape;
};

// A model's graph, a branch or a function's body.
struct OnnxGraph {
  std::vector<OnnxPort> inputs;  // Without those that an initializer gives.
  std::vector<OnnxPort> outputs;
  std::map<std::string, StoredTensor> initializers;
  std::vector<OnnxNode> nodes;
};

// Not thread-safe. Its graphs and tensors may outlive it.
class OnnxModel {
 public:
  // Reads no external data. Faults of single nodes and tensors are left in their `status`.
  static absl::StatusOr<OnnxModel> Read(const std::filesystem::path& path);

  const OnnxGraph& graph() const { return graph_; }

  const std::set<std::filesystem::path>& external_files() const {
    return tensors_->external_files();
  }

  // The nodes that stand for `node`: those of the model's own function, or of ONNX's definition of
  // the op for inputs of these types and shapes.
  absl::StatusOr<OnnxGraph> BodyOf(const OnnxNode& node, std::span<const OnnxPort> inputs) const;

 private:
  std::shared_ptr<const onnx::ModelProto> proto_;
  std::shared_ptr<TensorReader> tensors_;
  OnnxGraph graph_;
};

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_MODEL_H_
