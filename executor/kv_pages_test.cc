#include "executor/kv_pages.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace berth {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<int32_t>;

TEST(KvPagesTest, ALengthGrowsOnlyOnCommit) {
  KvAllocator allocator(/*page_count=*/3, /*page_length=*/4);
  auto sequence = allocator.Admit("", Tokens(3), 8);
  sequence->Reserve(3).value().Commit();
  EXPECT_THAT(sequence->Reserve(2).value().pages(), ElementsAre(1, 2));
  EXPECT_EQ(sequence->length(), 3U);
  EXPECT_EQ(allocator.pages_in_use(), 1U);
  sequence.reset();
  EXPECT_EQ(allocator.pages_in_use(), 0U);
}

TEST(KvPagesTest, AdmissionLeavesAPageForEachThatMayGrowAndNoMore) {
  KvAllocator allocator(/*page_count=*/4, /*page_length=*/4);
  const auto first = allocator.Admit("", Tokens(4), 16);
  EXPECT_EQ(allocator.Admit("", Tokens(8), 16), nullptr);
  const auto second = allocator.Admit("", Tokens(8), 8);
  ASSERT_NE(second, nullptr);
  first->Reserve(8).value().Commit();
  EXPECT_FALSE(first->Reserve(1).has_value());
}

TEST(KvPagesTest, TheCacheGivesUpAPrefixFromItsEndAndNeverAPageInUse) {
  KvAllocator allocator(/*page_count=*/3, /*page_length=*/2);
  const Tokens tokens = {1, 2, 3, 4, 5};
  auto first = allocator.Admit("", tokens, 5);
  first->Reserve(5).value().Commit();
  first->Publish(tokens);
  first.reset();
  EXPECT_EQ(allocator.pages_cached(), 2U);
  ASSERT_NE(allocator.Admit("", Tokens(4), 4), nullptr);
  const auto again = allocator.Admit("", tokens, 5);
  EXPECT_EQ(again->length(), 2U);
  EXPECT_EQ(allocator.Admit("", Tokens(1), 1), nullptr);
}

}  // namespace
}  // namespace berth
