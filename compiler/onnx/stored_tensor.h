// The tensors that an ONNX file holds or points to.

#ifndef BERTH_COMPILER_ONNX_STORED_TENSOR_H_
#define BERTH_COMPILER_ONNX_STORED_TENSOR_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "compiler/graph/graph.h"

namespace onnx {
class TensorProto;
}  // namespace onnx

namespace berth::onnx_import {

// ONNX's numbers for the element types that Berth takes. A value may be any other of ONNX's too.
enum class OnnxType : int32_t {
  kUndefined = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kHalf = 10,
  kDouble = 11,
};

// "int64"
std::string NameOf(OnnxType type);
// The BERTH_TYPE_* of a port of this type, or 0 if there is none.
uint32_t PortTypeOf(OnnxType type);
// BERTH_TYPE_F32 or BERTH_TYPE_I32, which nodes compute it in, or 0 if they cannot.
uint32_t ComputeTypeOf(OnnxType type);

// Of a tensor that is known when the model is compiled.
inline constexpr int64_t kMaxConstantElements = int64_t{1} << 28;

struct StoredTensor {
  absl::Status status;  // If not OK, the rest means nothing.
  OnnxType type = OnnxType::kUndefined;
  Shape shape;        // May have zeros.
  Constant constant;  // Gives the elements in ComputeTypeOf(type).
  // An int64 with a value beyond the range of i32, which reads as the nearest within it.
  bool is_clamped = false;
};

class TensorReader {
 public:
  // External data must lie inside `folder`.
  explicit TensorReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Checks that the data is there. Only a small tensor or an int64 is read at once.
  StoredTensor Open(const std::shared_ptr<const onnx::TensorProto>& proto);

  // Those that the tensors opened so far point to.
  const std::set<std::filesystem::path>& external_files() const { return external_files_; }

 private:
  absl::Status Fill(const std::shared_ptr<const onnx::TensorProto>& proto, StoredTensor& tensor);

  std::filesystem::path folder_;
  std::set<std::filesystem::path> external_files_;
  int count_ = 0;
};

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_STORED_TENSOR_H_
