#include "compiler/source/gguf.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/packed_tensors.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr std::string_view kMagic = "GGUF";

enum ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kText,
  kList,
  kU64,
  kI64,
  kF64
};

// By GGUF's number. Those without a type of Berth's are here for their names.
constexpr std::array<std::pair<std::string_view, uint32_t>, 40> kTypes = {
    {{"F32", BERTH_TYPE_F32},
     {"F16", BERTH_TYPE_F16},
     {"Q4_0", BERTH_TYPE_Q4_0},
     {"Q4_1", BERTH_TYPE_Q4_1},
     {},
     {},
     {"Q5_0", BERTH_TYPE_Q5_0},
     {"Q5_1", BERTH_TYPE_Q5_1},
     {"Q8_0", BERTH_TYPE_Q8_0},
     {"Q8_1", 0},
     {"Q2_K", 0},
     {"Q3_K", 0},
     {"Q4_K", BERTH_TYPE_Q4_K},
     {"Q5_K", BERTH_TYPE_Q5_K},
     {"Q6_K", BERTH_TYPE_Q6_K},
     {"Q8_K", 0},
     {"IQ2_XXS", 0},
     {"IQ2_XS", 0},
     {"IQ3_XXS", 0},
     {"IQ1_S", 0},
     {"IQ4_NL", 0},
     {"IQ3_S", 0},
     {"IQ2_S", 0},
     {"IQ4_XS", 0},
     {"I8", 0},
     {"I16", 0},
     {"I32", 0},
     {"I64", 0},
     {"F64", 0},
     {"IQ1_M", 0},
     {"BF16", BERTH_TYPE_BF16},
     {},
     {},
     {},
     {"TQ1_0", 0},
     {"TQ2_0", 0},
     {},
     {},
     {},
     {"MXFP4", 0}}};

// Reads the header in order. After an error it gives zeros, so loops need only look at ok().
class Reader {
 public:
  Reader(std::filesystem::path path, uint64_t size, Gguf::ReadAt read)
      : path_(std::move(path)), size_(size), read_(read) {}

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  uint64_t position() const { return position_; }

  template <typename... Parts>
  void Reject(const Parts&... why) {
    status_.Update(Invalid(Quoted(path_.native()), " is not a valid GGUF file: ", why...));
  }

  // Valid until the next call.
  std::string_view Take(uint64_t count) {
    if (count > Gguf::kMaxHeaderBytes - position_)
      Reject("its header claims to be over ", FormatBytes(Gguf::kMaxHeaderBytes));
    if (ok() && count > size_ - position_) status_ = Truncated(path_, size_, position_ + count);
    if (ok() && position_ + count > start_ + buffer_.size()) {
      // Ever larger pieces, since each may be a request to the hub.
      const uint64_t piece = std::clamp(position_, 64 * kKiB, 4 * kMiB);
      buffer_.resize(std::min(std::max(count, piece), size_ - position_));
      status_ = read_(start_ = position_, AsMutableBytes(buffer_));
    }
    if (!ok()) return {};
    return std::string_view(buffer_).substr(std::exchange(position_, position_ + count) - start_,
                                            count);
  }

  template <typename T>
  T Read() {
    T value{};
    const std::string_view bytes = Take(sizeof(T));
    if (ok()) std::memcpy(&value, bytes.begin(), sizeof(T));
    return value;
  }

  std::string Text() { return std::string(Take(Read<uint64_t>())); }

  uint64_t Count(std::string_view what, uint64_t most) {
    const auto count = Read<uint64_t>();
    if (count > most) Reject("it claims ", count, " ", what, ", and the limit is ", most);
    return ok() ? count : 0;
  }

  nlohmann::json Scalar(uint32_t type) {
    switch (type) {
      case kU8:
        return Read<uint8_t>();
      case kI8:
        return Read<int8_t>();
      case kU16:
        return Read<uint16_t>();
      case kI16:
        return Read<int16_t>();
      case kU32:
        return Read<uint32_t>();
      case kI32:
        return Read<int32_t>();
      case kF32:
        return Read<float>();
      case kBool:
        return Read<uint8_t>() != 0;
      case kText:
        return Text();
      case kU64:
        return Read<uint64_t>();
      case kI64:
        return Read<int64_t>();
      case kF64:
        return Read<double>();
      default:
        Reject("a value has the type ", type);
        return 0;
    }
  }

 private:
  std::filesystem::path path_;
  uint64_t size_;
  Gguf::ReadAt read_;
  uint64_t position_ = 0;
  uint64_t start_ = 0;  // Of the buffer.
  std::string buffer_;
  absl::Status status_;
};

struct Keys {
  void Read(Reader& reader) {
    const std::string key = reader.Text();
    const auto type = reader.Read<uint32_t>();
    if (scalars.contains(key)) reader.Reject("it has the key ", Quoted(key), " twice");
    scalars[key] = type == kList ? nlohmann::json("a list") : reader.Scalar(type);
    if (type != kList) return;
    const auto item_type = reader.Read<uint32_t>();
    uint64_t count = reader.Count("items of lists", items_left);
    for (items_left -= count; count > 0 && reader.ok(); --count) {
      if (item_type == kText) {
        texts[key].push_back(reader.Text());
      } else {
        const nlohmann::json item = reader.Scalar(item_type);
        const double value = item.is_number() ? item.get<double>() : item == true ? 1 : 0;
        numbers[key].push_back(static_cast<float>(std::clamp(value, -3e38, 3e38)));
      }
    }
  }

  nlohmann::json scalars = nlohmann::json::object();
  decltype(Gguf::texts) texts;
  decltype(Gguf::numbers) numbers;
  uint64_t items_left = Gguf::kMaxListItems;
};

// Returns where it ends, from the start of the data.
uint64_t ReadTensor(Reader& reader, StoredTensor& tensor) {
  tensor.name = reader.Text();
  const auto rank = reader.Read<uint32_t>();
  if (rank < 1 || rank > 4)
    reader.Reject("tensor ", Quoted(tensor.name), " has ", rank, " dimensions");
  uint64_t elements = 1;
  for (uint32_t i = 0; i < rank && reader.ok(); ++i) {
    tensor.shape.insert(tensor.shape.begin(),
                        reader.Count("elements in a dimension", kMaxDimension));
    elements = SaturatingMultiply(elements, tensor.shape[0]);
  }
  const auto number = reader.Read<uint32_t>();
  tensor.offset = reader.Read<uint64_t>();
  if (number < kTypes.size()) std::tie(tensor.type_name, tensor.type) = kTypes[number];
  if (tensor.type_name.empty()) tensor.type_name = absl::StrCat("number ", number);
  // packed_tensors.h reads the last two.
  ElementType type = tensor.type != 0 ? *FindElementType(tensor.type) : ElementType{};
  if (tensor.type_name == "I32") type = *FindElementType(BERTH_TYPE_I32);
  if (tensor.type_name == "MXFP4") type = {.block_length = 32, .block_bytes = kMxfp4BlockBytes};
  if (type.block_length == 0 || !reader.ok()) return 0;
  if (elements == 0 || tensor.shape.back() % type.block_length != 0 ||
      (rank == 1 && type.block_length > 1))
    reader.Reject("tensor ", Quoted(tensor.name), " is not of whole rows of ", tensor.type_name,
                  " blocks");
  tensor.bytes = SaturatingMultiply(elements / type.block_length, type.block_bytes);
  return SaturatingAdd(tensor.offset, tensor.bytes);
}

absl::Status CheckStart(const std::string& name, uint64_t size, Gguf::ReadAt read) {
  if (size == 0) return Invalid(name, " is empty. Download or copy it again.");
  std::string head(std::min<uint64_t>(size, 64), '\0');
  BERTH_RETURN_IF_ERROR(read(0, AsMutableBytes(head)));
  if (IsGitLfsPointer(head)) return Invalid(name, kGitLfsAdvice);
  if (head.starts_with(kMagic)) return absl::OkStatus();
  return Invalid(name,
                 " is not a GGUF file. A source is one of those, a hub id, or a folder that holds "
                 "config.json and safetensors weights.");
}

}  // namespace

bool Gguf::HasMagic(const std::filesystem::path& path) {
  const absl::StatusOr<File> file = File::OpenForReading(path);
  std::string head(kMagic.size(), '\0');
  return file.ok() && file->ReadAt(0, AsMutableBytes(head)).ok() && head == kMagic;
}

absl::StatusOr<Gguf> Gguf::Open(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(File opened, File::OpenForReading(path));
  const auto file = std::make_shared<const File>(std::move(opened));
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, file->Size());
  const auto read = [&](uint64_t offset, MutableBytes out) { return file->ReadAt(offset, out); };
  BERTH_ASSIGN_OR_RETURN(Gguf gguf, ReadHeader(path, size, read));
  for (auto& [key, tensor] : gguf.tensors) tensor.file = file;
  return gguf;
}

absl::StatusOr<Gguf> Gguf::ReadHeader(const std::filesystem::path& path, uint64_t size,
                                      ReadAt read) {
  const std::string name = Quoted(path.native());
  BERTH_RETURN_IF_ERROR(CheckStart(name, size, read));
  Reader reader(path, size, read);
  reader.Take(kMagic.size());
  if (const auto version = reader.Read<uint32_t>(); reader.ok() && version != 2 && version != 3) {
    return Unimplemented(
        name, version % 65536 == 0 ? " is big-endian" : absl::StrCat(" has GGUF version ", version),
        ". Berth reads versions 2 and 3, little-endian.");
  }
  const uint64_t tensor_count = reader.Count("tensors", kMaxEntries);
  Keys keys;
  for (uint64_t left = reader.Count("keys", kMaxEntries); left > 0 && reader.ok(); --left)
    keys.Read(reader);
  Checkpoint tensors;
  std::vector<Extent> extents;
  while (tensors.size() < tensor_count && reader.ok()) {
    StoredTensor tensor;
    const uint64_t end = ReadTensor(reader, tensor);
    if (end > 0) extents.push_back({tensor.offset, end, tensor.name});
    if (!tensors.emplace(tensor.name, tensor).second)
      reader.Reject("it has the tensor ", Quoted(tensor.name), " twice");
  }
  BERTH_RETURN_IF_ERROR(reader.status());

  BERTH_ASSIGN_OR_RETURN(
      const Json settings,
      Json::Parse(keys.scalars.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
                  name));
  const uint64_t alignment = settings["general.alignment"].Integer(1, 1 << 20, 32);
  const uint64_t data = RoundUp(reader.position(), alignment);
  BERTH_RETURN_IF_ERROR(settings.status());
  // A tensor of a type that Berth lacks has no known size, and is refused by name later.
  const bool are_all_known = extents.size() == tensors.size();
  if (!extents.empty()) {
    BERTH_RETURN_IF_ERROR(are_all_known ? CheckCoverage(path, size, data, alignment, extents)
                                        : CheckInside(path, size, data, extents));
  }
  for (auto& [key, tensor] : tensors) tensor.offset += data;
  return Gguf{name, settings, std::move(keys.texts), std::move(keys.numbers), std::move(tensors)};
}

}  // namespace berth
