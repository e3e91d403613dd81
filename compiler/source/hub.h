#ifndef BERTH_COMPILER_SOURCE_HUB_H_
#define BERTH_COMPILER_SOURCE_HUB_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/source/http.h"
#include "compiler/source/progress.h"

namespace berth {

// The main branch of a model on the Hugging Face hub, fetched file by file into the
// cache that huggingface_hub uses, in its layout and under its locks. It honours
// HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, HF_TOKEN and HF_HUB_OFFLINE.
class HubModel {
 public:
  // Whether `text` has the form "name" or "owner/name".
  static bool IsId(std::string_view text);

  // Pins the current commit, or the cached one if the hub cannot be reached.
  // With `lists_files`, the model need not have a config.json.
  static absl::StatusOr<HubModel> Open(const std::string& id, Progress progress,
                                       bool lists_files = false);

  // If they were listed: all of the model's, or without the hub those in the cache.
  const std::vector<std::string>& files() const { return files_; }
  // The first bytes of a file, which is not downloaded for that. Empty if they cannot be had.
  std::string Peek(const std::string& name) const;

  // The file's path in the cache, or null if the model has no such file. An
  // interrupted download resumes, and a file counts only once it matches its hash.
  // `name` must have the form of an id: a plain name, with at most one folder.
  absl::StatusOr<std::optional<std::filesystem::path>> Fetch(const std::string& name) const;

 private:
  HubModel(std::string id, Progress progress);

  absl::Status PinCommit(bool lists_files);
  absl::Status ListFiles();
  HttpRequest RequestFor(std::string_view revision, std::string_view name) const;
  absl::Status Refusal(const HttpResponse& response) const;
  absl::Status Download(const std::string& name, const std::string& hash, uint64_t size) const;

  std::string id_;
  Progress progress_;
  std::string endpoint_;
  std::string token_;
  std::filesystem::path folder_;  // models--owner--name
  std::string commit_;
  std::vector<std::string> files_;
  bool offline_ = false;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_HUB_H_
