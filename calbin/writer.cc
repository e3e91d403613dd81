#include "calbin/writer.h"

#include "base/status.h"
#include "calbin/verifier.h"

namespace berth {

absl::StatusOr<CalbinWriter> CalbinWriter::Create(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(ReplacementFile output, ReplacementFile::Create(path));
  return CalbinWriter(std::move(output));
}

uint32_t CalbinWriter::BeginSection(std::string_view name) {
  end_ = NextSectionOffset(end_);
  hasher_ = Hasher();
  manifest::Section& section = *manifest_.add_sections();
  section.set_name(name);
  section.set_offset(end_);
  section.set_hash(hasher_.Finish());
  return manifest_.sections_size() - 1;
}

absl::Status CalbinWriter::Append(Bytes bytes) {
  BERTH_RETURN_IF_ERROR(output_.file().WriteAt(end_, bytes));
  end_ += bytes.size();
  hasher_.Add(bytes);
  manifest::Section& section = *manifest_.mutable_sections()->rbegin();
  section.set_size(end_ - section.offset());
  section.set_hash(hasher_.Finish());
  return absl::OkStatus();
}

absl::Status CalbinWriter::ReadBack(uint32_t section, uint64_t offset, MutableBytes out) const {
  return output_.file().ReadAt(manifest_.sections(static_cast<int>(section)).offset() + offset,
                               out);
}

absl::Status CalbinWriter::Verify() const {
  if (manifest_.ByteSizeLong() > kMaxManifestBytes) {
    return Invalid("the manifest is larger than the limit of ", FormatBytes(kMaxManifestBytes));
  }
  return VerifyManifest(manifest_, NextSectionOffset(end_));
}

absl::Status CalbinWriter::Commit() && {
  const std::string bytes = manifest_.SerializeAsString();
  CalbinHeader header = {.manifest_offset = NextSectionOffset(end_),
                         .manifest_size = bytes.size(),
                         .manifest_hash = Hash64(AsBytes(bytes))};
  header.header_hash = header.ComputeHash();
  BERTH_RETURN_IF_ERROR(output_.file().WriteAt(header.manifest_offset, AsBytes(bytes)));
  BERTH_RETURN_IF_ERROR(output_.file().WriteAt(0, std::as_bytes(std::span(&header, 1))));
  return std::move(output_).Commit();
}

}  // namespace berth
