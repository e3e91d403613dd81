#ifndef BERTH_COMPILER_SOURCE_MODEL_SOURCE_H_
#define BERTH_COMPILER_SOURCE_MODEL_SOURCE_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/source/gguf.h"
#include "compiler/source/progress.h"
#include "compiler/source/repository.h"

namespace berth {

struct SourceOptions {
  std::string revision;  // Of a model on the hub. Empty means main.
  WarningHandler warn = IgnoreWarning;
};

// The files of a model: in the Hugging Face layout or GGUF, here or on the hub. A hub's file is
// downloaded when it is first asked for. A folder that holds only an adapter appears to have its
// base model's files too. Not thread-safe.
class ModelSource {
 public:
  // sentence-transformers keeps its own files at the top, and may keep the transformer's in a
  // folder below. For any other model, the two places are one.
  enum class Place { kTransformer, kTop };

  // `name` is a path, or what HubName takes. A local path wins over a hub id of the same spelling.
  static absl::StatusOr<ModelSource> Open(const std::string& name, Progress progress,
                                          const SourceOptions& options = {});

  const std::string& name() const { return name_; }

  // Passes a printable message to the user, unless the same one has been passed already.
  void Warn(const std::string& message);

  bool is_gguf() const { return !gguf_file_.empty(); }
  // The header of a GGUF file that is still to be downloaded, and else null. Its tensors cannot be
  // read.
  absl::StatusOr<std::optional<Gguf>> PreviewGguf();
  // The header of the GGUF file, or of its first part. It lasts as long as this.
  absl::StatusOr<const Gguf*> ReadGguf();
  // Of all parts.
  absl::StatusOr<Checkpoint> GgufTensors();

  // If this is an adapter with no weights beside it, opens the base model that it names.
  absl::Status OpenBaseModel();
  bool has_weights_on_hub() const { return (base_ ? base_->files_ : files_).hub() != nullptr; }

  // Whether the model has the file, which is not downloaded for that.
  absl::StatusOr<bool> Has(const std::string& file, Place place = Place::kTransformer);
  // Null if the model has no such file. One that could not be fetched is an error.
  absl::StatusOr<std::optional<std::filesystem::path>> Find(const std::string& file,
                                                            Place place = Place::kTransformer);
  absl::StatusOr<std::filesystem::path> Require(const std::string& file,
                                                Place place = Place::kTransformer);

  absl::StatusOr<Json> RequireJson(const std::string& file, Place place = Place::kTransformer);
  // An empty object if the model has no such file.
  absl::StatusOr<Json> OptionalJson(const std::string& file, Place place = Place::kTransformer);

  // Without the hub, a cache that another program has filled may not say whether a file exists. The
  // methods above take such a file as absent. This fails if they have done so for `file`.
  absl::Status CheckConfirmed(const std::string& file, Place place = Place::kTransformer) const;
  // Names all such files in a warning.
  void WarnOfUnconfirmed();

  // Changes when any file that has been found so far does, and with the commit.
  std::string Fingerprint() const;

 private:
  ModelSource(std::string name, Repository files, Progress progress, WarningHandler warn);
  // Neither opens a base model.
  static absl::StatusOr<ModelSource> OpenLocal(const std::string& name, Progress progress,
                                               const SourceOptions& options);
  static absl::StatusOr<ModelSource> OpenOnHub(const std::string& name, Progress progress,
                                               const SourceOptions& options);

  // Finds out which layout the folder has.
  absl::Status Locate();
  absl::StatusOr<std::string> PathOf(const std::string& file, Place place) const;
  // Whether the base model is asked for a file that this lacks.
  bool Inherits(std::string_view file, Place place) const;

  std::string name_;
  Repository files_;
  Progress progress_;
  WarningHandler warn_;
  std::set<std::string> warnings_;
  std::string transformer_folder_;  // Empty, or it ends with a slash.
  std::unique_ptr<ModelSource> base_;
  bool has_own_tokenizer_ = false;
  std::string gguf_file_;
  std::optional<Gguf> gguf_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_MODEL_SOURCE_H_
