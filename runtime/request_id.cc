#include "runtime/request_id.h"

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace berth {

bool IsRequestId(std::string_view id) {
  constexpr size_t kLongest = 128;
  return !id.empty() && id.size() <= kLongest && std::ranges::all_of(id, absl::ascii_isgraph);
}

std::string RequestIdFrom(std::string_view given) {
  if (IsRequestId(given)) return std::string(given);
  thread_local std::random_device random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad8), absl::Hex(random(), absl::kZeroPad8));
}

}  // namespace berth
