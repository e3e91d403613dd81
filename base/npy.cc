#include "base/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/file.h"
#include "base/narrow.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Dtype {
  std::string_view descr;
  std::string_view type;
  std::string_view read_as;
  size_t bytes;
};
constexpr auto kDtypes = std::to_array<Dtype>({{"<f4", "f32", "f32", 4},
                                               {"<f2", "f16", "f16", 2},
                                               {"<i4", "i32", "i32", 4},
                                               {"|i1", "i8", "i8", 1},
                                               {"|u1", "u8", "u8", 1},
                                               {"<f8", "f64", "f32", 8},
                                               {"<i8", "i64", "i32", 8},
                                               {"|b1", "bool", "i32", 1}});

// What stands between `open` and `close` after `key` in the header's dictionary.
std::string_view ValueOf(std::string_view header, std::string_view key, char open, char close) {
  const size_t start = header.find(open, header.find(':', header.find(key)));
  if (start == std::string_view::npos) return {};
  return header.substr(start + 1, header.find(close, start + 1) - start - 1);
}

absl::StatusOr<std::string> Convert(std::string_view descr, std::string_view data) {
  if (descr == "<f8") return Narrow<double, float>(data);
  if (descr == "<i8") return Narrow<int64_t, int32_t>(data);
  if (descr == "|b1") return Narrow<uint8_t, int32_t>(data);
  return std::string(data);
}

absl::StatusOr<NpyArray> Parse(std::string_view file) {
  if (file.size() < 12 || !file.starts_with(kMagic)) return Invalid("it is not a .npy file");
  const size_t length_bytes = file[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[8], length_bytes);
  if (!FitsWithin(8 + length_bytes, length, file.size())) return Invalid("it is truncated");
  const std::string_view header = file.substr(8 + length_bytes, length);
  const std::string_view data = file.substr(8 + length_bytes + length);

  const std::string_view descr = ValueOf(header, "descr", '\'', '\'');
  const auto* dtype = std::ranges::find(kDtypes, descr, &Dtype::descr);
  if (dtype == kDtypes.end()) {
    return Invalid("its type is ", Quoted(descr),
                   ". Save it as little-endian float32, float16, int32, int8, uint8 or bool.");
  }
  if (ValueOf(header, "fortran_order", ' ', ',') != "False") {
    return Invalid("it is in Fortran order. Save numpy.ascontiguousarray() of it.");
  }
  NpyArray array = {.type = std::string(dtype->read_as)};
  uint64_t bytes = dtype->bytes;
  for (const std::string_view text :
       absl::StrSplit(ValueOf(header, "shape", '(', ')'), ',', absl::SkipWhitespace())) {
    uint32_t dimension = 0;
    if (!absl::SimpleAtoi(text, &dimension)) return Invalid("its shape cannot be read");
    array.shape.push_back(dimension);
    bytes = SaturatingMultiply(bytes, dimension);
  }
  if (bytes != data.size())
    return Invalid("it has ", data.size(), " bytes of data, and its shape needs ", bytes);
  BERTH_ASSIGN_OR_RETURN(array.data, Convert(descr, data));
  return array;
}

}  // namespace

absl::StatusOr<std::string> NpyHeader(std::string_view type, std::span<const uint32_t> shape) {
  const auto* dtype = std::ranges::find(kDtypes, type, &Dtype::type);
  if (dtype == kDtypes.end()) return Invalid("NumPy has no type for ", Quoted(type));
  constexpr std::array<char, 4> kVersionAndLength = {1, 0, kNpyHeaderBytes - 10, 0};
  std::string header =
      absl::StrCat(kMagic, std::string_view(kVersionAndLength.data(), kVersionAndLength.size()),
                   "{'descr': '", dtype->descr, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.empty() ? "), }" : ",), }");
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + "\n";
}

absl::Status WriteNpy(const std::filesystem::path& path, const NpyArray& array) {
  BERTH_ASSIGN_OR_RETURN(const std::string header, NpyHeader(array.type, array.shape));
  return WriteFile(path, header + array.data);
}

absl::StatusOr<NpyArray> ReadNpy(const std::filesystem::path& path, uint64_t limit) {
  BERTH_ASSIGN_OR_RETURN(const std::string file, ReadFile(path, limit));
  return Annotate(Parse(file), "cannot read " + Quoted(path.native()));
}

}  // namespace berth
