#include "runtime/request_log.h"

#include <algorithm>

#include "base/testing.h"
#include "runtime/request_id.h"

namespace berth {
namespace {

TEST(RequestLogTest, ABusyOwnerPushesOutOnlyItsOwnFinishedRequests) {
  RequestLog log(nullptr);
  log.Begin("quiet", "model", "red")->End(absl::StatusCode::kOk);
  const auto unfinished = log.Begin("long", "model", "blue");
  for (size_t i = 0; i < RequestLog::kCapacity + 100; ++i)
    log.Begin(absl::StrCat("busy-", i), "model", "blue")->End(absl::StatusCode::kOk);
  const std::vector<RequestHistory> histories = log.Histories();
  ASSERT_EQ(histories.size(), RequestLog::kCapacity + 1);
  EXPECT_EQ(histories[0].id, "quiet");
  EXPECT_EQ(histories[1].id, "long");
  EXPECT_EQ(histories[2].id, "busy-101");
}

TEST(RequestLogTest, AnIdThatCouldForgeALineIsReplaced) {
  RequestLog log(nullptr);
  for (const std::string& id : {std::string(), std::string("a\nb"), std::string(129, 'x')}) {
    const std::string given = log.Begin(id, "model", {})->history().id;
    EXPECT_TRUE(IsRequestId(given));
    EXPECT_EQ(given.size(), 16U);
  }
}

TEST(RequestLogTest, NamesThatNoModelHasGetNoStatistics) {
  RequestLog log(nullptr);
  log.Begin("", "unknown", {})->End(absl::StatusCode::kNotFound);
  EXPECT_TRUE(log.StatisticsOf("unknown").outcomes.empty());
}

}  // namespace
}  // namespace berth
