#ifndef BERTH_COMPILER_SOURCE_MODEL_SOURCE_H_
#define BERTH_COMPILER_SOURCE_MODEL_SOURCE_H_

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/source/gguf.h"
#include "compiler/source/hub.h"
#include "compiler/source/progress.h"

namespace berth {

// The files of a model: in the Hugging Face layout or GGUF, here or on the hub. A
// hub's file is downloaded when it is first asked for. Not thread-safe.
class ModelSource {
 public:
  // A local path wins over a hub id of the same spelling.
  static absl::StatusOr<ModelSource> Open(const std::string& name, Progress progress);

  const std::string& name() const { return name_; }

  bool is_gguf() const { return !gguf_file_.empty(); }
  // The architecture that a GGUF file on the hub says it has, without downloading it.
  std::optional<std::string> PeekArchitecture() const;
  // The header of the GGUF file, or of its first part. It lasts as long as this.
  absl::StatusOr<const Gguf*> ReadGguf();
  // Of all parts.
  absl::StatusOr<Checkpoint> GgufTensors();

  // Null if the model has no such file.
  absl::StatusOr<std::optional<std::filesystem::path>> Find(const std::string& file);
  absl::StatusOr<std::filesystem::path> Require(const std::string& file);

  absl::StatusOr<Json> RequireJson(const std::string& file);
  // An empty object if the model has no such file.
  absl::StatusOr<Json> OptionalJson(const std::string& file);

  // Changes when any file that has been found so far does.
  std::string Fingerprint() const;

 private:
  absl::Status ChooseGguf(std::vector<std::string> files, const std::string& tag);

  std::string name_;
  std::filesystem::path folder_;
  std::optional<HubModel> hub_;
  std::string gguf_file_;
  std::optional<Gguf> gguf_;
  std::map<std::string, std::filesystem::path> found_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_MODEL_SOURCE_H_
