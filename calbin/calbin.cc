#include "calbin/calbin.h"

#include <algorithm>
#include <vector>

#include "base/hash.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/header.h"
#include "calbin/verifier.h"

namespace berth {
namespace {

constexpr std::string_view kRemedy = " Copy it again, or compile the model again.";

MutableBytes BytesOf(CalbinHeader& header) { return std::as_writable_bytes(std::span(&header, 1)); }

}  // namespace

absl::StatusOr<std::shared_ptr<const Calbin>> Calbin::Open(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(File file, File::OpenForReading(path));
  std::shared_ptr<Calbin> calbin(new Calbin(std::make_shared<const File>(std::move(file))));
  BERTH_RETURN_IF_ERROR(calbin->ReadManifest());
  return calbin;
}

std::shared_ptr<const Calbin> Calbin::With(const manifest::Manifest& manifest) const {
  std::shared_ptr<Calbin> other(new Calbin(file_));
  *other->manifest_ = manifest;
  other->format_version_ = format_version_;
  other->file_bytes_ = file_bytes_;
  other->digest_ = digest_;
  return other;
}

bool Calbin::HasMagic(const std::filesystem::path& path) {
  const absl::StatusOr<File> file = File::OpenForReading(path);
  std::array<char, kCalbinMagic.size()> magic{};
  return file.ok() && file->ReadAt(0, AsMutableBytes(magic)).ok() && magic == kCalbinMagic;
}

absl::Status Calbin::ReadManifest() {
  const std::string name = Quoted(path().native());
  BERTH_ASSIGN_OR_RETURN(file_bytes_, file_->Size());
  if (file_bytes_ == 0) return Invalid(name, " is empty, not a calbin.", kRemedy);
  const auto truncated = [&](uint64_t expected) {
    return Error(absl::StatusCode::kDataLoss, name, " is truncated: it has ", file_bytes_,
                 " bytes and needs ", expected, ".", kRemedy);
  };

  CalbinHeader header;
  BERTH_RETURN_IF_ERROR(
      file_->ReadAt(0, BytesOf(header).first(std::min<uint64_t>(file_bytes_, sizeof(header)))));
  if (header.magic != kCalbinMagic) {
    return Invalid(name, " is not a calbin. Make one with `berth compile`.");
  }
  if (file_bytes_ < sizeof(header)) return truncated(sizeof(header));
  if (header.version > kCalbinVersion) {
    return Unimplemented(name, " has calbin format version ", header.version,
                         ", which is newer than this Berth's version ", kCalbinVersion,
                         ". Upgrade Berth, or compile the model again with this version.");
  }
  if (header.header_hash != header.ComputeHash() || header.version == 0) {
    return Corrupt("its header does not match its hash");
  }
  format_version_ = header.version;
  const uint64_t end = SaturatingAdd(header.manifest_offset, header.manifest_size);
  if (file_bytes_ < end) return truncated(end);
  if (file_bytes_ > end) return Corrupt("it goes on past its manifest");
  if (header.manifest_size > kMaxManifestBytes) {
    return Invalid(name, " has a manifest larger than the limit of ",
                   FormatBytes(kMaxManifestBytes));
  }

  std::string bytes(header.manifest_size, '\0');
  BERTH_RETURN_IF_ERROR(file_->ReadAt(header.manifest_offset, AsMutableBytes(bytes)));
  if (Hash64(AsBytes(bytes)) != header.manifest_hash) {
    return Corrupt("its manifest does not match its hash");
  }
  digest_ = HexDigest(AsBytes(bytes));
  BERTH_RETURN_IF_ERROR(Annotate(ParseKnownFields(bytes, *manifest_), "the manifest of " + name));
  BERTH_RETURN_IF_ERROR(Annotate(VerifyManifest(*manifest_, header.manifest_offset),
                                 name + " is not a valid calbin"));
  return CheckPadding(sizeof(header));
}

absl::Status Calbin::StreamSection(uint32_t index, uint64_t piece_bytes,
                                   absl::FunctionRef<absl::Status(Bytes)> consume) const {
  const manifest::Section& section = manifest_->sections(static_cast<int>(index));
  std::vector<std::byte> buffer(std::min(piece_bytes, section.size()));
  Hasher hasher;
  for (uint64_t done = 0; done < section.size(); done += piece_bytes) {
    const MutableBytes piece =
        std::span(buffer).first(std::min(piece_bytes, section.size() - done));
    BERTH_RETURN_IF_ERROR(file_->ReadAt(section.offset() + done, piece));
    hasher.Add(piece);
    BERTH_RETURN_IF_ERROR(consume(piece));
  }
  if (hasher.Finish() != section.hash()) {
    return Corrupt("section " + Quoted(section.name()) + " does not match its hash");
  }
  return CheckPadding(section.offset() + section.size());
}

absl::StatusOr<std::string> Calbin::ReadSection(uint32_t index) const {
  std::string contents;
  BERTH_RETURN_IF_ERROR(StreamSection(index, kMiB, [&](Bytes piece) {
    contents.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    return absl::OkStatus();
  }));
  return contents;
}

absl::StatusOr<text_model::TextModel> Calbin::ReadTextModel() const {
  text_model::TextModel model;
  if (!manifest_->has_text_section()) return model;
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, ReadSection(manifest_->text_section()));
  BERTH_RETURN_IF_ERROR(
      Annotate(ParseKnownFields(bytes, model), "the text section of " + Quoted(path().native())));
  return model;
}

absl::Status Calbin::VerifyContents() const {
  for (int index = 0; index < manifest_->sections_size(); ++index) {
    BERTH_RETURN_IF_ERROR(StreamSection(index, kMiB, [](Bytes) { return absl::OkStatus(); }));
  }
  return absl::OkStatus();
}

absl::Status Calbin::CheckPadding(uint64_t offset) const {
  std::vector<std::byte> padding(NextSectionOffset(offset) - offset);
  BERTH_RETURN_IF_ERROR(file_->ReadAt(offset, padding));
  if (padding == std::vector<std::byte>(padding.size())) return absl::OkStatus();
  return Corrupt(absl::StrCat("the padding after byte ", offset, " is not zeros"));
}

absl::Status Calbin::Corrupt(std::string_view what) const {
  return Error(absl::StatusCode::kDataLoss, Quoted(path().native()), " is corrupt: ", what, ".",
               kRemedy);
}

}  // namespace berth
