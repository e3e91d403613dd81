#include <deque>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "base/testing.h"
#include "server/admission/account.h"
#include "server/admission/evicting_limit.h"
#include "server/admission/json_size.h"

namespace berth {
namespace {

using testing::ElementsAre;

TEST(AccountTest, AnOwnerAtItsLimitIsRefusedAloneAndOnlyForThatKindOfCall) {
  Accounts accounts({.requests = 2});
  Permit first = Must(accounts.Find("red")->Enter(CallKind::kRequest));
  const Permit second = Must(accounts.Find("red")->Enter(CallKind::kRequest));
  EXPECT_THAT(accounts.Find("red")->Enter(CallKind::kRequest), FailsWith("red has 2 unfinished"));
  EXPECT_TRUE(accounts.Find("red")->Enter(CallKind::kMaintenance).ok());
  EXPECT_TRUE(accounts.Find("blue")->Enter(CallKind::kRequest).ok());
  first = {};
  EXPECT_TRUE(accounts.Find("red")->Enter(CallKind::kRequest).ok());
}

TEST(AccountTest, LargeMessagesShareABudgetThatSmallOnesDoNotNeed) {
  Accounts accounts({.message_bytes = 3 * kMiB});
  const std::shared_ptr<Account> red = accounts.Find("red");
  Permit all = Must(red->ReserveMemory(3 * kMiB));
  EXPECT_THAT(red->ReserveMemory(kMiB), FailsWith("in unfinished calls"));
  EXPECT_TRUE(red->ReserveMemory(Account::kUncountedBytes).ok());
  all = {};
  EXPECT_TRUE(red->ReserveMemory(kMiB).ok());
  EXPECT_FALSE(red->ReserveMemory(UINT64_MAX).ok());
}

TEST(AccountTest, RacingCallersGetExactlyTheLimit) {
  Accounts accounts({.requests = 100});
  std::array<std::vector<Permit>, 4> held;
  {
    std::vector<std::jthread> threads;
    threads.reserve(held.size());
    for (std::vector<Permit>& own : held) {
      threads.emplace_back([&] {
        for (int i = 0; i < 100; ++i) {
          if (auto permit = accounts.Find("red")->Enter(CallKind::kRequest); permit.ok())
            own.push_back(*std::move(permit));
        }
      });
    }
  }
  EXPECT_EQ(held[0].size() + held[1].size() + held[2].size() + held[3].size(), 100);
}

TEST(AccountTest, OnlyIdleAccountsAreDropped) {
  Accounts accounts({.requests = 1});
  const Permit held = Must(accounts.Find("busy")->Enter(CallKind::kRequest));
  const std::weak_ptr<Account> idle = accounts.Find("idle");
  for (int i = 0; i < 200; ++i) accounts.Find(absl::StrCat("pod", i));
  EXPECT_TRUE(idle.expired());
  EXPECT_FALSE(accounts.Find("busy")->Enter(CallKind::kRequest).ok());
}

TEST(WorkQueueTest, UsesAllOfItsThreadsAndNoMore) {
  std::latch started(3);
  std::latch released(1);
  std::atomic<int> later = 0;
  {
    WorkQueue queue(3);
    ASSERT_TRUE(queue.Start().ok());
    for (int i = 0; i < 3; ++i) {
      queue.Post([&] {
        started.count_down();
        released.wait();
      });
    }
    for (int i = 0; i < 100; ++i) queue.Post([&] { ++later; });
    started.wait();
    EXPECT_EQ(later, 0);
    released.count_down();
  }
  EXPECT_EQ(later, 100);
}

TEST(EvictingLimitTest, TheHostWithTheMostLosesItsOldest) {
  EvictingLimit limit(3);
  std::vector<std::string> evicted;
  std::deque<EvictingLimit::Entry> entries;
  const auto enter = [&](const std::string& name) {
    entries.emplace_back(limit, name.substr(0, 1), [&, name] { evicted.push_back(name); });
  };
  for (const char* name : {"a1", "b1", "b2", "b3", "c1"}) enter(name);
  EXPECT_THAT(evicted, ElementsAre("b1", "b2"));
  enter("d1");
  EXPECT_EQ(evicted.back(), "a1");
  entries.pop_back();
  evicted.clear();
  enter("e1");
  EXPECT_THAT(evicted, ElementsAre());
  limit.Close();
  enter("f1");
  EXPECT_THAT(evicted, ElementsAre("b3", "c1", "e1", "f1"));
}

std::string ListOf(std::string_view element, size_t count) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i) absl::StrAppend(&text, i > 0 ? "," : "", element);
  return text + "]";
}

TEST(JsonSizeTest, CountsValuesAndNotWhatIsInsideStringsOrComments) {
  EXPECT_TRUE(ParsedJsonSize(ListOf("\"\"", kMaxJsonStringsAndContainers - 1), "it").ok());
  for (const char* element : {"\"\"", "[]", "{}", "/*\"*/\"\""}) {
    EXPECT_THAT(ParsedJsonSize(ListOf(element, kMaxJsonStringsAndContainers), "it"),
                FailsWith("it has more than 65536 strings"));
  }
  EXPECT_GT(Must(ParsedJsonSize(ListOf("1", 100'000), "it")), 10'000'000);
  EXPECT_THAT(ParsedJsonSize(ListOf("1", kMaxJsonValues), "it"), FailsWith("1048576 values"));
  EXPECT_LT(Must(ParsedJsonSize("[\"" + ListOf("[]", 100'000) + "\"]", "it")), 1'000'000);
  EXPECT_TRUE(ParsedJsonSize("{\"a\": ", "it").ok());
}

TEST(JsonSizeTest, CountsUtf16Too) {
  std::string text = "\xFF\xFE";
  for (const char c : ListOf("[]", kMaxJsonStringsAndContainers)) text += {c, '\0'};
  EXPECT_THAT(ParsedJsonSize(text, "it"), FailsWith("more than 65536"));
}

}  // namespace
}  // namespace berth
