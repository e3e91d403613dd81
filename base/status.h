// Propagating and building absl::Status values.

#ifndef BERTH_BASE_STATUS_H_
#define BERTH_BASE_STATUS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define BERTH_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                     \
    if (absl::Status berth_status = (expression); !berth_status.ok()) return berth_status; \
  } while (false)

#define BERTH_JOIN_EXPANDED(left, right) left##right
#define BERTH_JOIN(left, right) BERTH_JOIN_EXPANDED(left, right)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define BERTH_ASSIGN_OR_RETURN(target, expression)                  \
  auto BERTH_JOIN(berth_result_, __LINE__) = (expression);          \
  if (!BERTH_JOIN(berth_result_, __LINE__).ok())                    \
    return std::move(BERTH_JOIN(berth_result_, __LINE__)).status(); \
  target = *std::move(BERTH_JOIN(berth_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace berth {

// A status whose message is the concatenation of `parts`.
template <typename... Parts>
absl::Status Error(absl::StatusCode code, const Parts&... parts) {
  return {code, absl::StrCat(parts...)};
}

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return Error(absl::StatusCode::kInvalidArgument, parts...);
}

template <typename... Parts>
absl::Status Unimplemented(const Parts&... parts) {
  return Error(absl::StatusCode::kUnimplemented, parts...);
}

// Puts "`context`: " before an error's message and keeps its code. OK stays OK.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  return status.ok() ? status : Error(status.code(), context, ": ", status.message());
}

template <typename T>
absl::StatusOr<T> Annotate(absl::StatusOr<T> result, std::string_view context) {
  if (result.ok()) return result;
  return Annotate(result.status(), context);
}

}  // namespace berth

#endif  // BERTH_BASE_STATUS_H_
