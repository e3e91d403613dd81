#include "base/byte_size.h"

#include "base/arithmetic.h"
#include "base/testing.h"

namespace berth {
namespace {

TEST(ByteSizeTest, FormatsInTheLargestUnitThatFits) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(kMiB - 1), "1.0 MiB");
  EXPECT_EQ(FormatBytes(kGiB * 14 / 10), "1.4 GiB");
  EXPECT_EQ(FormatBytes(kSaturated), "16.0 EiB");
}

TEST(ByteSizeTest, ParsesTheUsualSpellings) {
  EXPECT_EQ(Must(ParseBytes("4096")), 4096U);
  EXPECT_EQ(Must(ParseBytes("4GiB")), 4 * kGiB);
  EXPECT_EQ(Must(ParseBytes("512m")), 512 * kMiB);
  EXPECT_EQ(Must(ParseBytes("1.5 GB")), 1'500'000'000U);
}

TEST(ByteSizeTest, RefusesWhatIsNotASize) {
  for (const char* text : {"", "GiB", "-1", "4 apples", "4GiBs", "1.2.3"}) {
    EXPECT_THAT(ParseBytes(text), FailsWith("expected a size")) << text;
  }
  EXPECT_THAT(ParseBytes("99999999999T"), FailsWith("too large"));
}

TEST(ByteSizeTest, OverflowNeverFitsALimit) {
  EXPECT_EQ(SaturatingMultiply(uint64_t{1} << 32, uint64_t{1} << 32), kSaturated);
  EXPECT_EQ(SaturatingAdd(kSaturated - 1, 2), kSaturated);
  EXPECT_TRUE(FitsWithin(6, 4, 10));
  EXPECT_FALSE(FitsWithin(7, 4, 10));
  EXPECT_FALSE(FitsWithin(kSaturated, 2, 10));
}

}  // namespace
}  // namespace berth
