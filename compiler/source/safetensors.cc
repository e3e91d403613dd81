#include "compiler/source/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/packed_tensors.h"
#include "compiler/source/tensor_views.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kMaxOffset = int64_t{1} << 52;

const ElementType* TypeOf(std::string_view dtype) {
  if (dtype == "F32") return FindElementType(BERTH_TYPE_F32);
  if (dtype == "F16") return FindElementType(BERTH_TYPE_F16);
  return dtype == "BF16" ? FindElementType(BERTH_TYPE_BF16) : nullptr;
}

// The JSON that follows the file's first 8 bytes, which give its length.
absl::StatusOr<std::string> ReadHeader(const File& file, uint64_t file_size) {
  const std::string name = Quoted(file.path().native());
  if (file_size == 0) return Invalid(name, " is empty. Download or copy it again.");
  std::string head(std::min<uint64_t>(file_size, 64), '\0');
  BERTH_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(head)));
  if (IsGitLfsPointer(head)) return Invalid(name, kGitLfsAdvice);
  uint64_t length = 0;
  if (head.size() <= sizeof(length)) return Truncated(file.path(), file_size, sizeof(length) + 2);
  std::memcpy(&length, head.data(), sizeof(length));
  if (length > kMaxHeaderBytes || head[sizeof(length)] != '{') {
    return Invalid(name, " is not a safetensors file");
  }
  if (sizeof(length) + length > file_size) {
    return Truncated(file.path(), file_size, sizeof(length) + length);
  }
  std::string header(length, '\0');
  BERTH_RETURN_IF_ERROR(file.ReadAt(sizeof(length), AsMutableBytes(header)));
  return header;
}

// Decodes what is packed, and gives each tensor the name and the rank that families know it by.
absl::StatusOr<Checkpoint> Normalized(ModelSource& source, absl::StatusOr<Checkpoint> stored) {
  BERTH_RETURN_IF_ERROR(stored.status());
  BERTH_ASSIGN_OR_RETURN(const Json config, source.RequireJson("config.json"));
  std::array<uint64_t, 2> fp8_block = {128, 128};
  const std::vector<Json> sizes = config["quantization_config"]["weight_block_size"].Elements();
  for (size_t i = 0; i < std::min(sizes.size(), fp8_block.size()); ++i)
    fp8_block[i] = sizes[i].Integer(1, INT32_MAX);
  BERTH_RETURN_IF_ERROR(config.status());
  for (auto& [name, tensor] : *stored) {
    // A convolution with a group for each channel.
    if (name.ends_with("conv1d.weight") && tensor.shape.size() == 3 && tensor.shape[1] == 1)
      tensor = Flattened(tensor);
  }
  return Unstacked(Unpacked(*std::move(stored), fp8_block));
}

// The name of the file of weights, or of their index.
absl::StatusOr<std::string> WeightsFile(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const Json config, source.RequireJson("config.json"));
  if (const Json own = config["transformers_weights"]; own.present()) {
    std::string name = own.String();
    if (!name.ends_with(".safetensors") && !name.ends_with(".safetensors.index.json"))
      own.RejectAsUnsupported("safetensors files");
    BERTH_RETURN_IF_ERROR(config.status());
    return name;
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    BERTH_ASSIGN_OR_RETURN(const bool exists, source.Has(name));
    if (exists) return name;
  }
  BERTH_RETURN_IF_ERROR(source.CheckConfirmed("model.safetensors"));
  return Error(absl::StatusCode::kNotFound, Quoted(source.name()),
               " has neither model.safetensors nor model.safetensors.index.json. Berth reads "
               "weights from safetensors and GGUF files only, and not from pytorch_model.bin.");
}

}  // namespace

absl::StatusOr<Checkpoint> OpenSafetensors(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(File opened, File::OpenForReading(path));
  const auto file = std::make_shared<const File>(std::move(opened));
  BERTH_ASSIGN_OR_RETURN(const uint64_t file_size, file->Size());
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadHeader(*file, file_size));
  BERTH_ASSIGN_OR_RETURN(const Json header,
                         Json::Parse(text, "the header of " + Quoted(path.native())));

  const uint64_t data = sizeof(uint64_t) + text.size();
  std::vector<Extent> extents;
  Checkpoint tensors;
  for (const Json& entry : header.Members()) {
    if (entry.name() == "__metadata__") continue;
    StoredTensor tensor = {
        .file = file, .name = std::string(entry.name()), .type_name = entry["dtype"].String()};
    uint64_t elements = 1;
    for (const Json& dimension : entry["shape"].Elements()) {
      elements =
          SaturatingMultiply(elements, tensor.shape.emplace_back(dimension.Integer(0, kMaxOffset)));
    }
    const std::vector<Json> offsets = entry["data_offsets"].Elements();
    if (offsets.size() != 2) {
      entry["data_offsets"].Reject("and must be a start and an end");
      break;
    }
    const int64_t begin = offsets[0].Integer(0, kMaxOffset);
    const int64_t end = offsets[1].Integer(begin, kMaxOffset);
    if (const ElementType* type = TypeOf(tensor.type_name);
        type != nullptr &&
        SaturatingMultiply(elements, type->block_bytes) != static_cast<uint64_t>(end - begin)) {
      entry["data_offsets"].Reject("which does not match the tensor's shape");
    }
    if (const ElementType* type = TypeOf(tensor.type_name)) tensor.type = type->id;
    tensor.offset = data + begin;
    tensor.bytes = end - begin;
    extents.push_back({static_cast<uint64_t>(begin), static_cast<uint64_t>(end), tensor.name});
    tensors.emplace(entry.name(), std::move(tensor));
  }
  BERTH_RETURN_IF_ERROR(header.status());
  BERTH_RETURN_IF_ERROR(CheckCoverage(path, file_size, data, /*alignment=*/1, std::move(extents)));
  return tensors;
}

absl::StatusOr<Checkpoint> OpenSafetensors(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const std::string name, WeightsFile(source));
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path first, source.Require(name));
  if (name.ends_with(".safetensors")) return Normalized(source, OpenSafetensors(first));
  BERTH_ASSIGN_OR_RETURN(const Json index, Json::Read(first));
  std::set<std::string> shards;
  for (const Json& entry : index["weight_map"].Members()) shards.insert(entry.String());
  if (shards.empty()) index["weight_map"].Reject("and must list the shards");
  BERTH_RETURN_IF_ERROR(index.status());

  Checkpoint checkpoint;
  for (const std::string& shard : shards) {
    BERTH_ASSIGN_OR_RETURN(const std::filesystem::path path, source.Require(shard));
    BERTH_ASSIGN_OR_RETURN(Checkpoint tensors, OpenSafetensors(path));
    checkpoint.merge(tensors);
    if (!tensors.empty()) {
      return Invalid("tensor ", Quoted(tensors.begin()->first), " is in two shards, one of them ",
                     Quoted(path.native()));
    }
  }
  return Normalized(source, std::move(checkpoint));
}

}  // namespace berth
