// Between the manifest's messages and the types that kernels and drivers use.

#ifndef BERTH_CALBIN_CONVERSIONS_H_
#define BERTH_CALBIN_CONVERSIONS_H_

#include <string_view>
#include <vector>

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

// Those that hold its data, in order.
std::vector<uint32_t> SectionsOf(const manifest::Parameter& parameter);

// `mailbox` is in the output region.
manifest::Handoff HandoffOf(const berth_operand& mailbox);

inline bool IsEmpty(const manifest::Stream& stream) {
  return stream.commands().empty() && !stream.has_native_section();
}

// Whether chips run a segment together, which only linked ones can.
bool NeedsLinks(const manifest::Manifest& manifest);

// Bytes of a region that go between the host and a chip, before a segment or after it.
struct Transfer {
  bool is_upload = true;
  bool is_input = false;
  uint64_t offset = 0;
  uint64_t size = 0;
};

std::vector<Transfer> TransfersOf(const manifest::Program& program, int segment, int chip);

// How many requests one job of a program that is no decoder's can hold.
inline uint32_t LanesOf(const manifest::Program& program) {
  return program.has_batch() ? program.batch().lanes() : 1;
}

// Parses a message from a calbin, and refuses one with fields from a later version.
absl::Status ParseKnownFields(std::string_view bytes, google::protobuf::Message& message);

}  // namespace berth

#endif  // BERTH_CALBIN_CONVERSIONS_H_
