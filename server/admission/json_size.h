#ifndef BERTH_SERVER_ADMISSION_JSON_SIZE_H_
#define BERTH_SERVER_ADMISSION_JSON_SIZE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// A value costs about 50 times its shortest spelling once it is parsed and read, so a limit on a
// client's bytes alone bounds little. Numbers have the higher limit, for prompts of token ids.
inline constexpr uint64_t kMaxJsonValues = 1 << 20;
inline constexpr uint64_t kMaxJsonStringsAndContainers = 1 << 16;

// An estimate of the memory that parsing and reading a client's JSON would take, found without
// building it. Fails with kInvalidArgument beyond the limits above, in a message that starts with
// `origin`. Malformed text is no error here: Json::Parse() stops at the same place, and says why.
absl::StatusOr<uint64_t> ParsedJsonSize(std::string_view text, std::string_view origin);

}  // namespace berth

#endif  // BERTH_SERVER_ADMISSION_JSON_SIZE_H_
