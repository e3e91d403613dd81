// Reading JSON that other people wrote, without exceptions.

#ifndef BERTH_BASE_JSON_H_
#define BERTH_BASE_JSON_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace berth {

// A place in a parsed JSON document, which it keeps alive. Any place can be
// named; one that is absent or null is not present().
//
// A getter that finds the wrong thing returns a harmless value and records an
// error that names the file and the place. So read what you need, then check
// status() once before relying on it. Not thread-safe.
class Json {
 public:
  static constexpr int kMaxDepth = 64;
  static constexpr uint64_t kMaxFileBytes = uint64_t{128} << 20;

  enum class Root { kObject, kList };

  // `origin` begins every error message.
  static absl::StatusOr<Json> Parse(std::string_view text, std::string origin,
                                    Root root = Root::kObject);
  static absl::StatusOr<Json> Read(const std::filesystem::path& path, Root root = Root::kObject);

  Json operator[](std::string_view key) const;

  bool present() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  // The member's key, or the element's index.
  std::string_view name() const { return name_; }

  // Without a fallback, the value must be present.
  bool Bool(std::optional<bool> fallback = {}) const;
  int64_t Integer(int64_t lowest, int64_t highest, std::optional<int64_t> fallback = {}) const;
  double Number(std::optional<double> fallback = {}) const;
  std::string String(std::optional<std::string_view> fallback = {}) const;

  // Both are empty if the value is not present.
  std::vector<Json> Elements() const;
  std::vector<Json> Members() const;

  // Records "ORIGIN: PLACE is VALUE, `complaint`", unless an error is recorded already.
  void Reject(std::string_view complaint,
              absl::StatusCode code = absl::StatusCode::kInvalidArgument) const;
  // Rejects a value that is valid, and that Berth cannot act on.
  void RejectAsUnsupported(std::string_view supported = {}) const;

  // The first error recorded anywhere in the document.
  absl::Status status() const;

 private:
  struct Document;

  Json(std::shared_ptr<Document> document, const nlohmann::json* value, std::string parent,
       std::string name)
      : document_(std::move(document)),
        value_(value),
        parent_(std::move(parent)),
        name_(std::move(name)) {}
  std::string Place() const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* value_;  // Null if absent.
  std::string parent_;
  std::string name_;
};

// Whether `head`, the start of a file, is a pointer that git-lfs has not replaced.
bool IsGitLfsPointer(std::string_view head);
inline constexpr std::string_view kGitLfsAdvice =
    " is a git-lfs pointer, not the file itself. Run `git lfs pull` in its folder.";

}  // namespace berth

#endif  // BERTH_BASE_JSON_H_
