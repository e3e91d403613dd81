// Between the manifest's messages and the types that kernels and drivers use.

#ifndef BERTH_CALBIN_CONVERSIONS_H_
#define BERTH_CALBIN_CONVERSIONS_H_

#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "kernels/command.h"
#include "proto/manifest.pb.h"

namespace berth {

// These take any message. CheckTensor() and CheckCommand() judge the result.
berth_tensor FromManifest(const manifest::Tensor& tensor);
Command FromManifest(const manifest::Command& command);

manifest::Tensor ToManifest(const berth_tensor& tensor);
manifest::Command ToManifest(const Command& command);

RegionSizes RegionSizesOf(const manifest::Program& program, const manifest::Chip& chip);

// How many requests one job of a program that is no decoder's can hold.
inline uint32_t LanesOf(const manifest::Program& program) {
  return program.has_batch() ? program.batch().lanes() : 1;
}

// Parses a message from a calbin, and refuses one with fields from a later version.
absl::Status ParseKnownFields(std::string_view bytes, google::protobuf::Message& message);

}  // namespace berth

#endif  // BERTH_CALBIN_CONVERSIONS_H_
