#include "compiler/onnx/stored_tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/arithmetic.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/status.h"
#include "base/utf8.h"
#include "kernels/encoding.h"
#include "onnx/onnx_pb.h"

namespace berth::onnx_import {
namespace {

namespace fs = std::filesystem;

using Reader = std::function<absl::StatusOr<std::string>()>;

// A tensor of up to so many elements is named after its contents, so that copies are stored once.
constexpr int64_t kSmallElements = 256;

template <typename From, typename To>
To Widen(const char* bytes) {
  From value;
  std::memcpy(&value, bytes, sizeof(value));
  if constexpr (std::is_same_v<From, int64_t>) {
    return static_cast<To>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
std::string Convert(std::string raw) {
  if constexpr (std::is_same_v<From, To>) return raw;
  std::string converted(raw.size() / sizeof(From) * sizeof(To), '\0');
  for (size_t i = 0; To& value : MutableViewAs<To>(AsMutableBytes(converted)))
    value = Widen<From, To>(&raw[i++ * sizeof(From)]);
  return converted;
}

std::string ConvertTruths(std::string raw) {
  for (char& byte : raw) byte = byte != 0 ? 1 : 0;
  return Convert<uint8_t, int32_t>(std::move(raw));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the table's signature.
std::string ConvertHalves(std::string raw) {
  std::string converted(raw.size() * 2, '\0');
  DecodeRow(BERTH_TYPE_F16, AsBytes(raw).data(), MutableViewAs<float>(AsMutableBytes(converted)));
  return converted;
}

struct TypeRow {
  OnnxType type;
  size_t bytes;
  uint32_t port_type;
  uint32_t compute_type;
  std::string (*convert)(std::string raw);
};

constexpr std::array kTypes = {
    TypeRow{OnnxType::kFloat, 4, BERTH_TYPE_F32, BERTH_TYPE_F32, Convert<float, float>},
    TypeRow{OnnxType::kHalf, 2, BERTH_TYPE_F16, BERTH_TYPE_F32, ConvertHalves},
    TypeRow{OnnxType::kDouble, 8, 0, BERTH_TYPE_F32, Convert<double, float>},
    TypeRow{OnnxType::kUint8, 1, BERTH_TYPE_U8, BERTH_TYPE_I32, Convert<uint8_t, int32_t>},
    TypeRow{OnnxType::kInt8, 1, BERTH_TYPE_I8, BERTH_TYPE_I32, Convert<int8_t, int32_t>},
    TypeRow{OnnxType::kInt32, 4, BERTH_TYPE_I32, BERTH_TYPE_I32, Convert<int32_t, int32_t>},
    TypeRow{OnnxType::kInt64, 8, BERTH_TYPE_I64, BERTH_TYPE_I32, Convert<int64_t, int32_t>},
    TypeRow{OnnxType::kBool, 1, BERTH_TYPE_BOOL, BERTH_TYPE_I32, ConvertTruths},
};

TypeRow RowOf(OnnxType type) {
  const auto* row = std::ranges::find(kTypes, type, &TypeRow::type);
  return row != kTypes.end() ? *row : TypeRow{};
}

// The low `bytes` bytes of each value.
template <typename Field>
std::string Pack(const Field& values, size_t bytes) {
  std::string raw;
  for (const auto& value : values) raw.append(reinterpret_cast<const char*>(&value), bytes);
  return raw;
}

std::string PackFields(const onnx::TensorProto& proto, const TypeRow& row) {
  if (row.type == OnnxType::kFloat) return Pack(proto.float_data(), row.bytes);
  if (row.type == OnnxType::kDouble) return Pack(proto.double_data(), row.bytes);
  if (row.type == OnnxType::kInt64) return Pack(proto.int64_data(), row.bytes);
  return Pack(proto.int32_data(), row.bytes);
}

absl::Status CheckLength(uint64_t found, uint64_t wanted) {
  if (found == wanted) return absl::OkStatus();
  return Invalid("it has ", found, " bytes of data, and its shape needs ", wanted);
}

// Follows links, so that none leads out of the folder.
absl::StatusOr<fs::path> ResolveInside(const fs::path& folder, const std::string& location) {
  const absl::Status outside =
      Invalid("its external data ", Quoted(location), " is not a file inside the model's folder");
  const fs::path relative = location;
  if (location.find('\0') != std::string::npos || Printable(location) != location ||
      relative.is_absolute() || std::ranges::count(relative, fs::path("..")) > 0)
    return outside;
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  if (error) return outside;
  fs::path path = fs::canonical(root / relative, error);
  if (error || std::ranges::mismatch(root, path).in1 != root.end()) return outside;
  return path;
}

absl::StatusOr<Reader> OpenExternal(const onnx::TensorProto& proto, const fs::path& folder,
                                    uint64_t bytes, std::set<fs::path>& files) {
  std::string location;
  uint64_t offset = 0;
  uint64_t length = bytes;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if ((entry.key() == "offset" && !absl::SimpleAtoi(entry.value(), &offset)) ||
        (entry.key() == "length" && !absl::SimpleAtoi(entry.value(), &length)))
      return Invalid("the ", entry.key(), " of its external data is ", Quoted(entry.value()));
  }
  BERTH_RETURN_IF_ERROR(CheckLength(length, bytes));
  BERTH_ASSIGN_OR_RETURN(const fs::path path, ResolveInside(folder, location));
  BERTH_ASSIGN_OR_RETURN(const File file, File::OpenForReading(path));
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (!FitsWithin(offset, bytes, size))
    return Invalid("its external data ends past the ", size, " bytes of ", Quoted(location));
  files.insert(path);
  return [path, offset, bytes]() -> absl::StatusOr<std::string> {
    BERTH_ASSIGN_OR_RETURN(const File data, File::OpenForReading(path));
    std::string raw(bytes, '\0');
    BERTH_RETURN_IF_ERROR(data.ReadAt(offset, AsMutableBytes(raw)));
    return raw;
  };
}

absl::StatusOr<Reader> OpenInternal(const std::shared_ptr<const onnx::TensorProto>& proto,
                                    const TypeRow& row, uint64_t bytes) {
  const bool is_raw = proto->has_raw_data();
  BERTH_RETURN_IF_ERROR(
      CheckLength(is_raw ? proto->raw_data().size() : PackFields(*proto, row).size(), bytes));
  return [proto, row, is_raw] { return is_raw ? proto->raw_data() : PackFields(*proto, row); };
}

}  // namespace

std::string NameOf(OnnxType type) {
  const auto number = static_cast<int>(type);
  if (!onnx::TensorProto::DataType_IsValid(number)) return absl::StrCat("number ", number);
  return absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(number));
}

uint32_t PortTypeOf(OnnxType type) { return RowOf(type).port_type; }
uint32_t ComputeTypeOf(OnnxType type) { return RowOf(type).compute_type; }

StoredTensor TensorReader::Open(const std::shared_ptr<const onnx::TensorProto>& proto) {
  StoredTensor tensor = {.type = OnnxType{proto->data_type()},
                         .shape = {proto->dims().begin(), proto->dims().end()}};
  tensor.status = Annotate(Fill(proto, tensor), "tensor " + Quoted(proto->name()));
  return tensor;
}

absl::Status TensorReader::Fill(const std::shared_ptr<const onnx::TensorProto>& proto,
                                StoredTensor& tensor) {
  const TypeRow row = RowOf(tensor.type);
  if (row.bytes == 0) return Unimplemented("the type ", NameOf(tensor.type), " is not supported");
  if (tensor.shape.size() > BERTH_MAX_VIEW_RANK)
    return Unimplemented("it has more than ", BERTH_MAX_VIEW_RANK, " dimensions");
  if (std::ranges::any_of(tensor.shape, [](int64_t size) { return size < 0 || size > INT32_MAX; }))
    return Invalid("a dimension is out of range");
  const int64_t elements = SizeOf(tensor.shape);
  if (elements > kMaxConstantElements)
    return Unimplemented("it has more than ", kMaxConstantElements, " elements");
  const uint64_t bytes = elements * row.bytes;
  BERTH_ASSIGN_OR_RETURN(const Reader read,
                         proto->data_location() == onnx::TensorProto::EXTERNAL
                             ? OpenExternal(*proto, folder_, bytes, external_files_)
                             : OpenInternal(proto, row, bytes));
  tensor.constant.name = absl::StrCat(Printable(proto->name().substr(0, 80)), "#", count_++);
  tensor.constant.read = [read, row]() -> absl::StatusOr<std::string> {
    BERTH_ASSIGN_OR_RETURN(std::string raw, read());
    return row.convert(std::move(raw));
  };
  if (elements > kSmallElements && tensor.type != OnnxType::kInt64) return absl::OkStatus();

  BERTH_ASSIGN_OR_RETURN(const std::string raw, read());
  tensor.constant.name = absl::StrCat(NameOf(tensor.type), " ", HexDigest(AsBytes(raw)));
  for (size_t at = 0; tensor.type == OnnxType::kInt64 && at < raw.size(); at += sizeof(int64_t)) {
    int64_t value = 0;
    std::memcpy(&value, &raw[at], sizeof(value));
    tensor.is_clamped |= !std::in_range<int32_t>(value);
  }
  return absl::OkStatus();
}

}  // namespace berth::onnx_import
