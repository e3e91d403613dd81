#include "executor/weight_cache.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/hash.h"
#include "base/mapping.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/expert_pools.h"
#include "executor/parameter_streams.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".weights";
constexpr uint64_t kPieceBytes = 4 * kMiB;

uint64_t HashOf(Bytes bytes, const fs::path& path) {
  std::vector<uint64_t> hashes(DivideRoundingUp(bytes.size(), kPieceBytes));
  RunOnCores(hashes.size(), bytes.size(), [&](size_t i) {
    const Bytes rest = bytes.subspan(i * kPieceBytes);
    hashes[i] = Hash64(rest.first(std::min<uint64_t>(rest.size(), kPieceBytes)));
    return absl::OkStatus();
  }).IgnoreError();
  hashes.push_back(Hash64(AsBytes(path.filename().native())));
  return Hash64(AsBytes(hashes));
}

absl::StatusOr<File> OpenChecked(const fs::path& path, uint64_t size) {
  BERTH_ASSIGN_OR_RETURN(File file, File::OpenForReading(path));
  std::vector<uint64_t> stored(1);
  BERTH_RETURN_IF_ERROR(file.ReadAt(size, AsMutableBytes(stored)));
  BERTH_ASSIGN_OR_RETURN(const Mapping mapping, Mapping::OfFile(file.descriptor(), size));
  if (HashOf(mapping.bytes(), path) != stored[0])
    return absl::DataLossError(Quoted(path.native()) + " is damaged");
  return file;
}

absl::Status MakeRoom(const WeightCache& cache, uint64_t size) {
  std::error_code error;
  if (!IsFolder(cache.folder)) {
    BERTH_RETURN_IF_ERROR(CreateFolders(cache.folder));
    fs::permissions(cache.folder, fs::perms::owner_all, error);
  }
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> files;
  uint64_t total = size;
  for (fs::directory_iterator next(cache.folder, error); next != fs::directory_iterator();
       next.increment(error)) {
    const uint64_t bytes = next->file_size(error);
    if (error || next->path().extension() != kSuffix) continue;
    files.emplace_back(next->last_write_time(error), bytes, next->path());
    total += bytes;
  }
  std::ranges::sort(files);
  for (const auto& [time, bytes, path] : files) {
    if (total > cache.budget_bytes && fs::remove(path, error)) total -= bytes;
  }
  if (fs::space(cache.folder, error).available / 2 >= size) return absl::OkStatus();
  return absl::ResourceExhaustedError("they would take over half of the disk's free room");
}

absl::StatusOr<File> Store(ReplacementFile file, Bytes packed) {
  const fs::path path = file.file().path();
  BERTH_RETURN_IF_ERROR(file.file().WriteAt(0, packed));
  BERTH_RETURN_IF_ERROR(
      file.file().WriteAt(packed.size(), AsBytes(std::vector{HashOf(packed, path)})));
  BERTH_RETURN_IF_ERROR(std::move(file).CommitUnflushed());
  return File::OpenForReading(path);
}

}  // namespace

absl::StatusOr<DriverObject<berth_memory>> WeightCache::Map(
    const Calbin& calbin, int logical_chip, const Chip& chip, const Footprint& footprint,
    const std::stop_token& cancellation, std::atomic<uint64_t>* copied_bytes) const {
  const manifest::Chip& source = calbin.manifest().chips(logical_chip);
  const std::vector<uint64_t>& sizes = footprint.parameter_bytes;
  std::vector<uint64_t> offsets = {0};
  std::partial_sum(sizes.begin(), sizes.end(), std::back_inserter(offsets));
  const uint64_t size = offsets.back();
  const uint64_t file_size = size + sizeof(uint64_t);
  const uint64_t most = chip.info().max_allocation_bytes;
  if (folder.empty() || size < least_bytes || file_size > budget_bytes || (most > 0 && size > most))
    return nullptr;
  const absl::StatusOr<uint64_t> layout = chip.driver->Layout(chip.index);
  if (absl::IsUnimplemented(layout.status())) return nullptr;
  BERTH_RETURN_IF_ERROR(layout.status());

  std::string key = absl::StrCat(owner, "\n", chip.driver->name(), " ", *layout, " ",
                                 absl::StrJoin(sizes, " "), "\n");
  for (const manifest::Parameter& parameter : source.parameters()) {
    // An expert budget fills its slots later.
    if (SectionsOf(parameter)[0] == kNoSection) return nullptr;
    key += parameter.SerializeAsString();
  }
  const fs::path path =
      folder / absl::StrCat(calbin.digest(), "-", HexDigest(AsBytes(key)), kSuffix);
  const auto map = [&](const File& file) {
    return chip.driver->Map(chip.index, file.descriptor(), size);
  };
  const auto give_up = [&](const absl::Status& status) {
    on_trouble(Annotate(status, "its packed weights cannot be cached"));
    return nullptr;
  };

  std::error_code ignored;
  if (Exists(path)) {
    const absl::StatusOr<File> file = OpenChecked(path, size);
    if (file.ok()) {
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      if (copied_bytes != nullptr) *copied_bytes += source.reservations().parameter_bytes();
      return map(*file);
    }
    on_trouble(Annotate(file.status(), "its weights are packed again"));
    fs::remove(path, ignored);
  }

  if (const absl::Status status = MakeRoom(*this, file_size); !status.ok()) return give_up(status);
  absl::StatusOr<ReplacementFile> created = ReplacementFile::Create(path);
  if (!created.ok()) return give_up(created.status());
  BERTH_ASSIGN_OR_RETURN(const Mapping packed, Mapping::Private(size));
  BERTH_RETURN_IF_ERROR(StreamParameters(
      calbin, source, cancellation, copied_bytes, [&](int id, const berth_tensor_rows& rows) {
        return chip.driver->PackTensor(chip.index, rows,
                                       packed.bytes().subspan(offsets[id], sizes[id]));
      }));
  const absl::StatusOr<File> file = Store(*std::move(created), packed.bytes());
  if (!file.ok()) return give_up(file.status());
  return map(*file);
}

}  // namespace berth
