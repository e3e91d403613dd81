#include "compiler/source/hub.h"

#include <algorithm>
#include <cstring>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

namespace fs = std::filesystem;
using Retries = HubClient::Retries;

absl::StatusOr<HubModel> HubModel::Open(const HubName& name, Progress progress,
                                        const WarningHandler& warn) {
  BERTH_ASSIGN_OR_RETURN(const HubSettings settings, HubSettings::FromEnvironment());
  HubModel model(settings, name, std::move(progress), warn);
  const std::optional<std::string> cached = model.cache_.FindCommit(name.revision);
  const absl::Status status = settings.offline
                                  ? absl::UnavailableError("HF_HUB_OFFLINE is set")
                                  : model.Pin(cached ? Retries::kNone : Retries::kUsual);
  if (!status.ok()) {
    if (!cached && settings.offline) {
      return Error(status.code(), "its revision ", Quoted(name.revision), " is not cached in ",
                   Quoted(settings.cache.native()), ", and ", status.message());
    }
    if (!cached || absl::IsInvalidArgument(status)) return status;
    if (!settings.offline) {
      warn(absl::StrCat("using the cached commit ", *cached, " of ", name.id, ", since ",
                        status.message()));
    }
    model.offline_reason_ = status;
    model.cache_.Select(name.revision, *cached);
  }
  if (!model.listing_) model.listing_ = model.cache_.ReadListing();
  return model;
}

absl::Status HubModel::Pin(Retries retries) {
  // The hub allows far more requests for files than for lists, so a file is asked for first.
  if (!name_.tag) {
    const auto config = client_.Describe(name_.revision, name_.folder + "config.json", retries);
    if (config.ok() && !config->commit.empty()) {
      cache_.Select(name_.revision, config->commit);
      if (config->exists) present_[name_.folder + "config.json"] = *config;
      return absl::OkStatus();
    }
    if (!config.ok() && !absl::IsNotFound(config.status())) return config.status();
  }
  BERTH_ASSIGN_OR_RETURN(HubClient::Listing listing, client_.List(name_.revision, retries));
  cache_.Select(name_.revision, listing.commit);
  cache_.NoteListing(listing_.emplace(std::move(listing.files)));
  return absl::OkStatus();
}

absl::Status HubModel::List(Retries retries) {
  has_tried_listing_ = true;
  BERTH_ASSIGN_OR_RETURN(HubClient::Listing listing, client_.List(name_.revision, retries));
  if (listing.commit != cache_.commit()) {  // The branch has moved since it was pinned.
    BERTH_ASSIGN_OR_RETURN(listing, client_.List(cache_.commit(), retries));
  }
  if (listing.commit != cache_.commit())
    return absl::UnavailableError("the hub listed the files of another commit");
  cache_.NoteListing(listing_.emplace(std::move(listing.files)));
  return absl::OkStatus();
}

absl::StatusOr<std::set<std::string>> HubModel::Files() {
  if (!offline_reason_.ok()) return cache_.CachedFiles();
  if (!listing_) BERTH_RETURN_IF_ERROR(List(Retries::kUsual));
  return listing_.value();
}

absl::StatusOr<HubModel::Presence> HubModel::Look(const std::string& file) {
  if (present_.contains(file) || Exists(snapshot() / file)) return Presence::kPresent;
  // The list settles every file for later use offline, and overrules a wrong note of absence. It
  // can wait for config.json, which is often enough to refuse a model.
  const bool is_online = offline_reason_.ok();
  if (!listing_ && !has_tried_listing_ && is_online && file != name_.folder + "config.json")
    List(Retries::kNone).IgnoreError();
  if (listing_ && listing_->contains(file)) return Presence::kPresent;
  if (cache_.IsNotedAbsent(file) || (listing_ && !has_tried_listing_)) return Presence::kAbsent;
  if (!is_online) return Presence::kUnknown;

  // A note of absence, which transformers reads too, takes the hub's word about this very file.
  const auto info =
      client_.Describe(cache_.commit(), file, listing_ ? Retries::kNone : Retries::kUsual);
  if (info.ok() && info->exists) {
    present_[file] = *info;
    return Presence::kPresent;
  }
  if (info.ok()) cache_.NoteAbsent(file);
  if (info.ok() || listing_) return Presence::kAbsent;
  const std::string context = absl::StrCat("cannot tell whether ", name_.id, " has ", file);
  if (!absl::IsNotFound(info.status())) return Annotate(info.status(), context);
  // Mirrors answer a plain 404 for an absent file, and so do proxies that have failed.
  if (const absl::Status listed = List(Retries::kUsual); !listed.ok()) {
    return Error(absl::StatusCode::kUnavailable, context,
                 ": its 404 lacks the hub's EntryNotFound, and the list of files cannot be had: ",
                 listed.message());
  }
  return listing_.value().contains(file) ? Presence::kPresent : Presence::kAbsent;
}

absl::StatusOr<HubClient::FileInfo> HubModel::Describe(const std::string& file) {
  BERTH_RETURN_IF_ERROR(Annotate(offline_reason_, "it is not cached"));
  constexpr int kAttempts = 3;  // For a 404, which the client does not repeat.
  for (int attempt = 0; attempt < kAttempts && !present_.contains(file); ++attempt) {
    const auto info = client_.Describe(cache_.commit(), file, Retries::kUsual);
    if (!info.ok() && !absl::IsNotFound(info.status())) return info.status();
    if (info.ok() && info->exists) present_[file] = *info;
  }
  if (present_.contains(file)) return present_.at(file);
  return absl::UnavailableError("the model has that file, but the hub answered 404. Try again.");
}

absl::StatusOr<fs::path> HubModel::Fetch(const std::string& file) {
  fs::path path = snapshot() / file;
  if (Exists(path)) return path;
  const std::string context = absl::StrCat("cannot download ", file, " of ", name_.id);
  BERTH_ASSIGN_OR_RETURN(const HubClient::FileInfo info, Annotate(Describe(file), context));

  const std::string task = "Downloading " + file;
  const auto download = [&](File& partial, uint64_t done) {
    const auto store = [&](uint64_t offset, Bytes bytes) {
      done = offset + bytes.size();
      if (done > info.size.value_or(done)) return Invalid("the hub sent more than it announced");
      if (info.size) progress_(task, done, *info.size);
      return partial.WriteAt(offset, bytes);
    };
    // What an earlier download has left can be placed only if the size is known.
    if (done > info.size.value_or(0)) done = 0;
    if (done != info.size) BERTH_RETURN_IF_ERROR(client_.Read(cache_.commit(), file, done, store));
    if (done < info.size.value_or(0)) return absl::UnavailableError("the hub sent too little");
    return partial.Resize(done);
  };
  BERTH_RETURN_IF_ERROR(Annotate(cache_.Add(file, info.hash, download), context));
  return path;
}

absl::StatusOr<std::optional<uint64_t>> HubModel::Size(const std::string& file) {
  if (!offline_reason_.ok()) return std::nullopt;
  BERTH_ASSIGN_OR_RETURN(const HubClient::FileInfo info, Describe(file));
  return info.size;
}

absl::Status HubModel::ReadAt(const std::string& file, uint64_t offset, MutableBytes out) const {
  const uint64_t end = offset + out.size();
  const auto store = [&](uint64_t at, Bytes bytes) {
    const uint64_t first = std::max(at, offset);
    const uint64_t last = std::min(at + bytes.size(), end);
    if (first < last) std::memcpy(&out[first - offset], &bytes[first - at], last - first);
    return last < end ? absl::OkStatus() : absl::CancelledError("that is enough");
  };
  const absl::Status status = client_.Read(cache_.commit(), file, offset, store);
  if (absl::IsCancelled(status)) return absl::OkStatus();
  return status.ok() ? absl::UnavailableError("the hub sent too little") : status;
}

}  // namespace berth
