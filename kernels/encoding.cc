#include "kernels/encoding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "abi/berth_driver.h"
#include "absl/log/check.h"
#include "absl/log/log.h"
#include "hwy/base.h"
#include "kernels/levels.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Block = std::array<float, kBlockLength>;
constexpr size_t kHalfBlock = kBlockLength / 2;

uint16_t ToHalf(float value) { return std::bit_cast<uint16_t>(hwy::F16FromF32(value)); }
float FromHalf(uint16_t bits) { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits)); }
uint16_t ToBrain(float value) { return std::bit_cast<uint16_t>(hwy::BF16FromF32(value)); }
float FromBrain(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// The first of the values that are farthest from zero.
float Extreme(const Block& block) {
  return *std::ranges::max_element(block, {}, [](float value) { return std::abs(value); });
}

// 0 for a scale so small that it is stored as 0 anyway.
float Inverse(float scale) { return std::isnormal(scale) ? 1 / scale : 0; }

// A NaN becomes `least`, since no integer can be made of it.
float Bounded(float value, float least, float most) {
  return value > least ? std::min(value, most) : least;
}

Q8Block ToQ8(const Block& block) {
  const float scale = std::abs(Extreme(block)) / 127;
  const float inverse = Inverse(scale);
  Q8Block result = {.scale = ToHalf(scale)};
  for (size_t i = 0; i < kBlockLength; ++i) {
    const double scaled = Bounded(block[i] * inverse, -127, 127);
    result.values[i] = static_cast<int8_t>(scaled + std::copysign(0.5, scaled));
  }
  return result;
}

// The levels run from -8 to 7, so the scale takes the sign that puts the extreme at -8.
Q4Block ToQ4(const Block& block) {
  const float scale = Extreme(block) / -8;
  const float inverse = Inverse(scale);
  const auto level = [&](size_t i) {
    return static_cast<int>(Bounded(block[i] * inverse + 8.5F, 0, 15));
  };
  Q4Block result = {.scale = ToHalf(scale)};
  for (size_t i = 0; i < kHalfBlock; ++i) result.pairs[i] = level(i) | level(i + kHalfBlock) << 4;
  return result;
}

// A row is converted in units of one float or one Block.
template <typename Unit>
constexpr size_t kLengthOf = std::is_same_v<Unit, Block> ? kBlockLength : 1;

template <typename Unit, auto kEncode>
void EncodeUnits(std::span<const float> values, std::byte* stored) {
  constexpr size_t kLength = kLengthOf<Unit>;
  for (size_t i = 0; i < values.size(); i += kLength) {
    Unit unit{};
    std::memcpy(&unit, &values[i], std::min(kLength, values.size() - i) * sizeof(float));
    const auto encoded = kEncode(unit);
    std::memcpy(stored + i / kLength * sizeof(encoded), &encoded, sizeof(encoded));
  }
}

template <auto kDecode>
void DecodeHalves(const std::byte* stored, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, stored + i * sizeof(bits), sizeof(bits));
    values[i] = kDecode(bits);
  }
}

void DecodeBlocks(uint32_t type, const std::byte* stored, std::span<float> values) {
  const LevelFormat format = LevelFormatOf(type);
  CHECK_NE(format.bits, 0U) << "type " << type << " does not hold real numbers";
  const size_t block_bytes = FindElementType(type)->block_bytes;
  Levels block;
  for (size_t i = 0; i < values.size(); i += format.length, stored += block_bytes) {
    block.Read(type, stored);
    block.Decode(format, values.subspan(i, std::min(format.length, values.size() - i)));
  }
}

}  // namespace

bool CanEncode(uint32_t type) {
  return type <= BERTH_TYPE_Q4_0 && FindElementType(type)->holds_weights;
}

void EncodeRow(uint32_t type, std::span<const float> values, std::byte* stored) {
  switch (type) {
    case BERTH_TYPE_F32:
      std::memcpy(stored, values.data(), values.size_bytes());
      return;
    case BERTH_TYPE_F16:
      return EncodeUnits<float, ToHalf>(values, stored);
    case BERTH_TYPE_BF16:
      return EncodeUnits<float, ToBrain>(values, stored);
    case BERTH_TYPE_Q8_0:
      return EncodeUnits<Block, ToQ8>(values, stored);
    case BERTH_TYPE_Q4_0:
      return EncodeUnits<Block, ToQ4>(values, stored);
    default:
      LOG(FATAL) << "type " << type << " cannot be encoded";
  }
}

void DecodeRow(uint32_t type, const std::byte* stored, std::span<float> values) {
  switch (type) {
    case BERTH_TYPE_F32:
      std::memcpy(values.data(), stored, values.size_bytes());
      return;
    case BERTH_TYPE_F16:
      return DecodeHalves<FromHalf>(stored, values);
    case BERTH_TYPE_BF16:
      return DecodeHalves<FromBrain>(stored, values);
    default:
      return DecodeBlocks(type, stored, values);
  }
}

}  // namespace berth
