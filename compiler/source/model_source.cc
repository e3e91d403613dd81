#include "compiler/source/model_source.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/gguf_names.h"

namespace berth {

namespace fs = std::filesystem;

ModelSource::ModelSource(std::string name, Repository files, Progress progress, WarningHandler warn)
    : name_(std::move(name)),
      files_(std::move(files)),
      progress_(std::move(progress)),
      warn_(std::move(warn)) {}

absl::StatusOr<ModelSource> ModelSource::Open(const std::string& name, Progress progress,
                                              const SourceOptions& options) {
  BERTH_ASSIGN_OR_RETURN(ModelSource source, Exists(name)
                                                 ? OpenLocal(name, std::move(progress), options)
                                                 : OpenOnHub(name, std::move(progress), options));
  if (source.is_gguf()) return source;
  BERTH_ASSIGN_OR_RETURN(const bool has_config, source.Has("config.json"));
  if (!has_config) BERTH_RETURN_IF_ERROR(source.OpenBaseModel());
  return source;
}

absl::StatusOr<ModelSource> ModelSource::OpenLocal(const std::string& name, Progress progress,
                                                   const SourceOptions& options) {
  if (!options.revision.empty())
    return Invalid("--revision is for a model on the hub, and ", Quoted(name), " is a local path");
  const fs::path path = name;
  const bool is_folder = IsFolder(path);
  ModelSource source(name, Repository(is_folder ? path : path.parent_path()), std::move(progress),
                     options.warn);
  if (!is_folder) source.gguf_file_ = path.filename();
  if (is_folder) BERTH_RETURN_IF_ERROR(source.Locate());
  return source;
}

absl::StatusOr<ModelSource> ModelSource::OpenOnHub(const std::string& name, Progress progress,
                                                   const SourceOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const HubName parts, HubName::Parse(name, options.revision));
  BERTH_ASSIGN_OR_RETURN(HubModel hub, Annotate(HubModel::Open(parts, progress, options.warn),
                                                Quoted(name) + " is not a local folder or file"));
  ModelSource source(name, Repository(std::move(hub), parts.folder), std::move(progress),
                     options.warn);
  if (!parts.tag) {
    BERTH_RETURN_IF_ERROR(source.Locate());
    return source;
  }
  BERTH_ASSIGN_OR_RETURN(std::set<std::string> files, source.files_.Files());
  const auto chosen = ChooseGguf(GgufModels(std::move(files)), *parts.tag, name);
  if (const absl::Status& reason = source.files_.hub()->offline_reason();
      !chosen.ok() && !reason.ok()) {
    return Error(reason.code(), "among the files that are cached, ", chosen.status().message(),
                 " No other can be fetched: ", reason.message());
  }
  BERTH_ASSIGN_OR_RETURN(source.gguf_file_, chosen);
  return source;
}

absl::Status ModelSource::Locate() {
  BERTH_ASSIGN_OR_RETURN(const bool has_config, Has("config.json"));
  if (has_config) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const auto modules_path, Find("modules.json"));
  if (modules_path) {
    BERTH_ASSIGN_OR_RETURN(const Json modules, Json::Read(*modules_path, Json::Root::kList));
    const std::vector<Json> list = modules.Elements();
    const std::string folder = list.empty() ? "" : list[0]["path"].String("");
    if (!folder.empty() && folder != ".") transformer_folder_ = folder + "/";
    return modules.status();
  }
  BERTH_ASSIGN_OR_RETURN(std::set<std::string> files, files_.Files());
  const std::set<std::string> models = GgufModels(std::move(files));
  if (models.empty()) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(gguf_file_, ChooseGguf(models, "", name_));
  return absl::OkStatus();
}

absl::Status ModelSource::OpenBaseModel() {
  BERTH_ASSIGN_OR_RETURN(const auto path, Find("adapter_config.json"));
  if (!path || base_ != nullptr) return absl::OkStatus();
  for (const char* file : {"model.safetensors", "model.safetensors.index.json"}) {
    BERTH_ASSIGN_OR_RETURN(const bool has_weights, Has(file));
    if (has_weights) return absl::OkStatus();
  }
  for (const char* file : {"tokenizer.json", "tokenizer_config.json"}) {
    BERTH_ASSIGN_OR_RETURN(const bool has_file, Has(file));
    has_own_tokenizer_ = has_own_tokenizer_ || has_file;
  }
  BERTH_ASSIGN_OR_RETURN(const Json config, Json::Read(*path));
  const std::string name = config["base_model_name_or_path"].String();
  const SourceOptions options = {config["revision"].String(""), warn_};
  BERTH_RETURN_IF_ERROR(config.status());

  // A stranger's file must not choose local files to read.
  const bool is_local = files_.hub() == nullptr && Exists(name);
  const std::string context = "the base model of the adapter " + Quoted(name_);
  BERTH_ASSIGN_OR_RETURN(ModelSource base,
                         Annotate(is_local ? OpenLocal(name, progress_, {.warn = warn_})
                                           : OpenOnHub(name, progress_, options),
                                  context));
  if (base.is_gguf()) return Unimplemented(context, " is a GGUF file, and must be safetensors");
  BERTH_ASSIGN_OR_RETURN(const bool is_adapter, base.Has("adapter_config.json"));
  if (is_adapter) {
    return Unimplemented(context, ", ", Quoted(name),
                         ", has an adapter too. Merge that one first, with peft.");
  }
  base_ = std::make_unique<ModelSource>(std::move(base));
  return absl::OkStatus();
}

void ModelSource::Warn(const std::string& message) {
  if (warnings_.insert(message).second) warn_(message);
}

absl::StatusOr<std::optional<Gguf>> ModelSource::PreviewGguf() {
  BERTH_ASSIGN_OR_RETURN(const auto size, files_.SizeOfDownload(gguf_file_));
  if (!size) return std::nullopt;
  const auto read = [&](uint64_t offset, MutableBytes out) {
    return Annotate(files_.ReadAhead(gguf_file_, offset, out), "cannot download " + gguf_file_);
  };
  BERTH_ASSIGN_OR_RETURN(Gguf header, Gguf::ReadHeader(gguf_file_, *size, read));
  return header;
}

absl::StatusOr<const Gguf*> ModelSource::ReadGguf() {
  if (gguf_) return &*gguf_;
  BERTH_ASSIGN_OR_RETURN(const fs::path path, Require(gguf_file_));
  BERTH_ASSIGN_OR_RETURN(gguf_, Gguf::Open(path));
  if (gguf_->settings["split.no"].Integer(0, 99'999, 0) == 0) return &*gguf_;
  gguf_.reset();
  if (!IsGgufPart(gguf_file_) || gguf_file_ == GgufPartName(gguf_file_, 1))
    return Invalid(Quoted(path.native()), " is a later part of a split model. Name the first.");
  gguf_file_ = GgufPartName(gguf_file_, 1);
  return ReadGguf();
}

absl::StatusOr<Checkpoint> ModelSource::GgufTensors() {
  BERTH_ASSIGN_OR_RETURN(const Gguf* first, ReadGguf());
  Checkpoint tensors = first->tensors;
  const int64_t count = first->settings["split.count"].Integer(0, 99'999, 1);
  BERTH_RETURN_IF_ERROR(first->settings.status());
  if (count > 1 && !IsGgufPart(gguf_file_)) {
    return Invalid(first->name, " is one of ", count,
                   " parts, which are found by their names. Those must end as in -00001-of-",
                   absl::StrFormat("%05d", count), ".gguf.");
  }
  for (int64_t number = 2; number <= count; ++number) {
    const std::string file = GgufPartName(gguf_file_, number);
    BERTH_ASSIGN_OR_RETURN(const auto path, Find(file));
    BERTH_RETURN_IF_ERROR(CheckConfirmed(file));
    if (!path) {
      return Error(absl::StatusCode::kNotFound, Quoted(file), " is missing. It is part ", number,
                   " of ", count, ", and belongs beside ", first->name, ".");
    }
    BERTH_ASSIGN_OR_RETURN(Gguf part, Gguf::Open(*path));
    tensors.merge(part.tensors);
    if (!part.tensors.empty() || part.settings["split.no"].Integer(0, 99'999, 0) != number - 1)
      return Invalid(part.name, " is not part ", number, " of ", first->name);
  }
  return tensors;
}

absl::StatusOr<std::string> ModelSource::PathOf(const std::string& file, Place place) const {
  std::string path = place == Place::kTop ? file : transformer_folder_ + file;
  // Names can come from a model's own index, and become paths and URLs. A GGUF file's are the
  // user's, or have been checked.
  if (is_gguf() || IsInsideFolder(path)) return path;
  return Invalid(Quoted(name_), " refers to ", Quoted(path), ", which is not a plain file name");
}

bool ModelSource::Inherits(std::string_view file, Place place) const {
  // The files of two tokenizers are never mixed.
  return base_ != nullptr && place == Place::kTransformer &&
         (!has_own_tokenizer_ || file == "config.json" || file == "generation_config.json" ||
          absl::StrContains(file, ".safetensors"));
}

absl::StatusOr<bool> ModelSource::Has(const std::string& file, Place place) {
  BERTH_ASSIGN_OR_RETURN(const std::string path, PathOf(file, place));
  BERTH_ASSIGN_OR_RETURN(const bool is_own, files_.Has(path));
  if (is_own || !Inherits(file, place)) return is_own;
  return base_->Has(file);
}

absl::StatusOr<std::optional<fs::path>> ModelSource::Find(const std::string& file, Place place) {
  BERTH_ASSIGN_OR_RETURN(const std::string path, PathOf(file, place));
  BERTH_ASSIGN_OR_RETURN(std::optional<fs::path> own, files_.Find(path));
  if (own || !Inherits(file, place)) return own;
  return base_->Find(file);
}

absl::StatusOr<fs::path> ModelSource::Require(const std::string& file, Place place) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<fs::path> path, Find(file, place));
  if (path) return *path;
  if (Inherits(file, place) && !file.starts_with("adapter_")) return base_->Require(file);
  BERTH_RETURN_IF_ERROR(CheckConfirmed(file, place));
  return Error(absl::StatusCode::kNotFound, Quoted(name_), " has no ",
               Printable(PathOf(file, place).value_or(file)));
}

absl::StatusOr<Json> ModelSource::RequireJson(const std::string& file, Place place) {
  BERTH_ASSIGN_OR_RETURN(const fs::path path, Require(file, place));
  return Json::Read(path);
}

absl::StatusOr<Json> ModelSource::OptionalJson(const std::string& file, Place place) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<fs::path> path, Find(file, place));
  return path ? Json::Read(*path) : Json::Parse("{}", file);
}

absl::Status ModelSource::CheckConfirmed(const std::string& file, Place place) const {
  BERTH_ASSIGN_OR_RETURN(const std::string path, PathOf(file, place));
  if (!files_.unconfirmed().contains(path))
    return Inherits(file, place) ? base_->CheckConfirmed(file) : absl::OkStatus();
  const HubModel& hub = *files_.hub();
  return Error(
      hub.offline_reason().code(), Printable(path), " of ", Quoted(name_),
      " is not cached, and the hub cannot be asked for it (", hub.offline_reason().message(),
      "). If the cached files are all that the model has, give their folder as the source: ",
      Quoted(hub.snapshot().native()));
}

void ModelSource::WarnOfUnconfirmed() {
  if (base_ != nullptr) base_->WarnOfUnconfirmed();
  if (files_.unconfirmed().empty()) return;
  Warn(absl::StrCat(
      "the cache does not say whether ", Quoted(name_), " has ",
      Printable(absl::StrJoin(files_.unconfirmed(), ", ")),
      ". Berth goes on without them. Run this once with the hub in reach to be sure."));
}

std::string ModelSource::Fingerprint() const {
  return files_.Fingerprint() + (base_ != nullptr ? base_->Fingerprint() : "");
}

}  // namespace berth
