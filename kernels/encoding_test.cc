#include "kernels/encoding.h"

#include <bit>
#include <cmath>

#include "abi/berth_driver.h"
#include "base/bytes.h"
#include "base/testing.h"

namespace berth {
namespace {

// The quantized types are compared with the gguf package in tests/oracle.

TEST(EncodingTest, EveryHalfDecodesAsTheCompilerDecodesIt) {
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const std::array stored = {static_cast<uint16_t>(bits)};
    const auto expected = static_cast<float>(std::bit_cast<_Float16>(stored[0]));
    std::array<float, 1> actual{};
    DecodeRow(BERTH_TYPE_F16, AsBytes(stored).data(), actual);
    ASSERT_TRUE(actual[0] == expected || (std::isnan(actual[0]) && std::isnan(expected))) << bits;
  }
}

TEST(EncodingTest, AShortRowIsPaddedWithZeros) {
  const std::vector<float> row = {-8, 1, 7};
  for (const uint32_t type : {BERTH_TYPE_Q8_0, BERTH_TYPE_Q4_0}) {
    std::vector<std::byte> stored(sizeof(Q8Block), std::byte{0x55});
    EncodeRow(type, row, stored.data());
    std::vector<float> decoded(kBlockLength);
    DecodeRow(type, stored.data(), decoded);
    std::vector<float> expected = row;
    expected.resize(kBlockLength);
    EXPECT_THAT(decoded, testing::Pointwise(testing::FloatNear(0.04F), expected));
  }
}

}  // namespace
}  // namespace berth
