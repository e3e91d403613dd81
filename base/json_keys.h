#ifndef BERTH_BASE_JSON_KEYS_H_
#define BERTH_BASE_JSON_KEYS_H_

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/json.h"

namespace berth {

// Rejects any other member, so that a misspelt key is never ignored.
inline void AllowOnly(const Json& object, const std::vector<std::string_view>& keys) {
  for (const Json& member : object.Members()) {
    if (std::ranges::count(keys, member.name()) > 0) continue;
    member.Reject("and the only keys there are " + absl::StrJoin(keys, ", "));
  }
}

}  // namespace berth

#endif  // BERTH_BASE_JSON_KEYS_H_
