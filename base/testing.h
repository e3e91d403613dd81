// What most tests need: assertions on statuses, and a folder to write in.

#ifndef BERTH_BASE_TESTING_H_
#define BERTH_BASE_TESTING_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "base/file.h"
#include "base/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

#define ASSERT_OK(expression) ASSERT_EQ(::berth::StatusOf(expression), absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::berth::StatusOf(expression), absl::OkStatus())

namespace berth {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value of a step that a test only builds on.
template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result.status());
  return *std::move(result);
}

// Matches an error whose message contains `text`.
inline auto FailsWith(std::string_view text) {
  return testing::ResultOf(
      "its message", [](const auto& result) { return std::string(StatusOf(result).message()); },
      testing::HasSubstr(std::string(text)));
}

// A new, empty folder that Bazel removes.
inline std::filesystem::path NewTestFolder() {
  static int count = 0;
  const std::filesystem::path folder = absl::StrCat(testing::TempDir(), "/folder", count++);
  std::filesystem::remove_all(folder);
  CHECK_OK(CreateFolders(folder));
  return folder;
}

}  // namespace berth

#endif  // BERTH_BASE_TESTING_H_
