#include "compiler/source/packed_tensors.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "abi/berth_driver.h"
#include "absl/strings/strip.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/encoding.h"

namespace berth {
namespace {

constexpr uint64_t kQ5BlockBytes = 22;

uint64_t ElementsOf(const StoredTensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), uint64_t{1}, SaturatingMultiply);
}

bool HasBytes(const StoredTensor& tensor, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, tensor.type_name) > 0 && tensor.bytes == ElementsOf(tensor) &&
         tensor.bytes > 0;
}

absl::StatusOr<std::vector<uint8_t>> ReadBytes(const StoredTensor& tensor, uint64_t first,
                                               size_t count) {
  std::vector<uint8_t> bytes(count);
  BERTH_RETURN_IF_ERROR(tensor.file->ReadAt(tensor.offset + first, AsMutableBytes(bytes)));
  return bytes;
}

float FromE8M0(uint8_t bits) { return bits == 0xFF ? NAN : std::ldexp(1.0F, bits - 127); }

float FromE4M3(uint8_t bits) {
  static const std::array kValues = [] {
    std::array<float, 128> values;
    for (int i = 0; i < 128; ++i)
      values[i] = std::ldexp(static_cast<float>(i < 8 ? i : 8 + i % 8), std::max(i / 8, 1) - 10);
    values.back() = NAN;
    return values;
  }();
  return bits < 128 ? kValues[bits] : -kValues[bits - 128];
}

// A tensor whose elements are `Stored`, as F32.
template <typename Stored, typename Convert>
StoredTensor Converted(StoredTensor tensor, Convert convert) {
  const uint64_t width = tensor.shape.size() > 1 ? tensor.shape.back() : 1;
  tensor.view = [=, whole = tensor](uint64_t first, MutableBytes rows) -> absl::Status {
    std::vector<Stored> stored(rows.size() / sizeof(float));
    BERTH_RETURN_IF_ERROR(
        whole.file->ReadAt(whole.offset + first * width * sizeof(Stored), AsMutableBytes(stored)));
    std::ranges::transform(stored, MutableViewAs<float>(rows).begin(), convert);
    return absl::OkStatus();
  };
  tensor.type = BERTH_TYPE_F32;
  return tensor;
}

// Only a table of experts is read so. Other integers would be weights without their scales.
StoredTensor WithIntegersAsReals(StoredTensor tensor) {
  const auto real = [](auto number) { return static_cast<float>(number); };
  if (tensor.name.find("tid2eid") == std::string::npos) return tensor;
  if (tensor.type_name == "I32" && tensor.bytes == SaturatingMultiply(ElementsOf(tensor), 4))
    return Converted<int32_t>(std::move(tensor), real);
  if (tensor.type_name == "I64" && tensor.bytes == SaturatingMultiply(ElementsOf(tensor), 8))
    return Converted<int64_t>(std::move(tensor), real);
  return tensor;
}

std::optional<StoredTensor> FromFp8(const StoredTensor& weights, StoredTensor scales,
                                    std::array<uint64_t, 2> block) {
  if (HasBytes(scales, {"F8_E8M0", "U8"})) scales = Converted<uint8_t>(std::move(scales), FromE8M0);
  if (!HasBytes(weights, {"F8_E4M3"}) || weights.shape.size() != 2 || scales.type == 0 ||
      scales.shape != std::vector{DivideRoundingUp(weights.shape[0], block[0]),
                                  DivideRoundingUp(weights.shape[1], block[1])})
    return std::nullopt;
  StoredTensor result = Converted<uint8_t>(weights, FromE4M3);
  result.view = [=, unscaled = result](uint64_t first, MutableBytes rows) -> absl::Status {
    BERTH_RETURN_IF_ERROR(unscaled.ReadRows(first, rows));
    const uint64_t width = unscaled.shape[1];
    const std::span values = MutableViewAs<float>(rows);
    std::vector<float> factors(scales.shape[1]);
    for (uint64_t row = 0; row < values.size() / width; ++row) {
      if (row == 0 || (first + row) % block[0] == 0)
        BERTH_RETURN_IF_ERROR(
            scales.ReadBlock({(first + row) / block[0], 1, 0, factors.size()}, false, factors));
      for (uint64_t i = 0; i < width; ++i) values[row * width + i] *= factors[i / block[1]];
    }
    return absl::OkStatus();
  };
  return result;
}

// Twice an MXFP4 value is a whole number from -12 to 12, and its scale is a power of two. A scale
// below 2^-23 is lost, and one above 2^16 becomes an infinity, which the compiler refuses.
// `code(i)` gives the four bits of element i.
template <typename Code>
void WriteQ5(uint8_t exponent, const Code& code, std::byte* block) {
  constexpr std::array<int, 8> kDoubled = {0, 1, 2, 3, 4, 6, 8, 12};
  const float scale = FromE8M0(exponent) / 2;
  EncodeRow(BERTH_TYPE_F16, {&scale, 1}, block);
  uint32_t high = 0;
  std::array<uint8_t, 16> low{};
  for (uint32_t i = 0; i < kBlockLength; ++i) {
    const uint32_t level = 16 + (code(i) < 8 ? 1 : -1) * kDoubled[code(i) % 8];
    high |= level >> 4 << i;
    low[i % 16] |= (level & 15) << (i / 16 * 4);
  }
  std::memcpy(block + 2, &high, sizeof(high));
  std::memcpy(block + 6, low.data(), low.size());
}

// Each byte of `pairs` has two neighbouring elements, the earlier in its low half.
std::optional<StoredTensor> FromMxfp4(const StoredTensor& pairs, const StoredTensor& scales) {
  if (!HasBytes(pairs, {"U8", "I8"}) || !HasBytes(scales, {"U8", "F8_E8M0"}) ||
      scales.shape.size() < 2 || pairs.bytes != scales.bytes * 16 ||
      pairs.shape.size() < scales.shape.size() ||
      !std::equal(scales.shape.begin(), scales.shape.end() - 1, pairs.shape.begin()))
    return std::nullopt;
  StoredTensor result = pairs;
  result.type = BERTH_TYPE_Q5_0;
  result.type_name = "MXFP4";
  (result.shape = scales.shape).back() *= kBlockLength;
  result.view = [=](uint64_t first_row, MutableBytes rows) -> absl::Status {
    const uint64_t first = first_row * scales.shape.back();
    const uint64_t count = rows.size() / kQ5BlockBytes;
    BERTH_ASSIGN_OR_RETURN(const auto exponents, ReadBytes(scales, first, count));
    BERTH_ASSIGN_OR_RETURN(const auto codes, ReadBytes(pairs, first * 16, count * 16));
    for (size_t block = 0; block < count; ++block) {
      WriteQ5(
          exponents[block], [&](size_t i) { return codes[block * 16 + i / 2] >> (i % 2 * 4) & 15; },
          &rows[block * kQ5BlockBytes]);
    }
    return absl::OkStatus();
  };
  return result;
}

}  // namespace

Checkpoint Unpacked(Checkpoint stored, std::array<uint64_t, 2> fp8_block) {
  // The ending of a packed tensor's name, that of its scales, and that of the result.
  constexpr std::array<std::array<std::string_view, 3>, 3> kEndings = {
      {{".weight", ".weight_scale_inv", ".weight"},
       {".weight", ".scale", ".weight"},
       {"_blocks", "_scales", ""}}};
  Checkpoint result;
  for (auto& [name, tensor] : stored) result[name] = WithIntegersAsReals(tensor);
  for (const auto& [name, tensor] : stored) {
    for (const auto& [own, of_scales, of_result] : kEndings) {
      if (tensor.type != 0 || !name.ends_with(own)) continue;
      const std::string_view stem = absl::StripSuffix(name, own);
      const auto scales = stored.find(absl::StrCat(stem, of_scales));
      if (scales == stored.end()) continue;
      std::optional<StoredTensor> unpacked = FromFp8(tensor, scales->second, fp8_block);
      if (!unpacked) unpacked = FromMxfp4(tensor, scales->second);
      if (!unpacked) continue;
      result.erase(name);
      result.erase(scales->first);
      result[absl::StrCat(stem, of_result)] = *std::move(unpacked);
    }
  }
  return result;
}

StoredTensor UnpackedGguf(StoredTensor tensor) {
  if (tensor.type_name != "MXFP4") return WithIntegersAsReals(std::move(tensor));
  // A block is its scale and then 16 bytes, whose low halves are its first 16 elements.
  tensor.view = [whole = tensor](uint64_t first_row, MutableBytes rows) -> absl::Status {
    const uint64_t count = rows.size() / kQ5BlockBytes;
    BERTH_ASSIGN_OR_RETURN(
        const auto bytes,
        ReadBytes(whole, first_row * (whole.shape.back() / kBlockLength) * kMxfp4BlockBytes,
                  count * kMxfp4BlockBytes));
    for (size_t block = 0; block < count; ++block) {
      const uint8_t* own = &bytes[block * kMxfp4BlockBytes];
      WriteQ5(
          own[0], [&](size_t i) { return own[1 + i % 16] >> (i / 16 * 4) & 15; },
          &rows[block * kQ5BlockBytes]);
    }
    return absl::OkStatus();
  };
  tensor.type = BERTH_TYPE_Q5_0;
  return tensor;
}

}  // namespace berth
