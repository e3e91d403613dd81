// Between the protocol's tensors and the runtime's.

#ifndef BERTH_SERVER_OIP_TENSORS_H_
#define BERTH_SERVER_OIP_TENSORS_H_

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/host_tensor.h"
#include "proto/inference.pb.h"

namespace berth::oip {

inline constexpr const char* kTextInput = "text_input";
// The only input of type BYTES that need not be UTF-8.
inline constexpr const char* kImageInput = "image_input";

struct Inputs {
  std::vector<HostTensor> tensors;
  std::map<std::string, std::vector<std::string>> texts;  // Those of type BYTES, by name.
};

// Takes raw or typed contents. FP64 becomes f32, and BOOL and every integer but UINT8 become i32.
absl::StatusOr<Inputs> ReadInputs(const inference::ModelInferRequest& request);

// A list of strings, which only AddOutput() takes.
HostTensor TextTensor(std::string name, std::span<const std::string> texts);

// Outputs are always raw, since Triton's clients read no other.
void AddOutput(HostTensor output, inference::ModelInferResponse& response);

// "FP32" for "f32", "BOOL" for "bool", and "BYTES" for "text".
std::string_view DatatypeOf(std::string_view type);

}  // namespace berth::oip

#endif  // BERTH_SERVER_OIP_TENSORS_H_
