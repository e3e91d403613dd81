#include "server/access/call_log.h"

#include <algorithm>

#include "base/file.h"
#include "base/testing.h"

namespace berth {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;

TEST(CallLogTest, AFloodOfRefusalsIsCountedInFullAndLoggedAtABoundedRate) {
  const std::filesystem::path path = NewTestFolder() / "log";
  std::vector<Event> events;
  auto file = Must(AccessLog::Open(path));
  CallLog log([&](Event event) { events.push_back(std::move(event)); }, file.get());
  const Time start = std::chrono::steady_clock::now();
  for (int i = 0; i < 1500; ++i) {
    log.Add({.id = "a", .protocol = "http", .status = absl::UnauthenticatedError("no token")},
            start + milliseconds(10 * i));
  }
  log.Add({.protocol = "http", .method = "GET /\n\"\xFF"}, start + milliseconds(14'999));
  EXPECT_EQ((log.counts()[{"http", absl::StatusCode::kUnauthenticated}]), 1500U);
  ASSERT_EQ(events.size(), 2U);
  EXPECT_THAT(events[1].message, HasSubstr("So were 999 more"));

  file.reset();
  const std::string lines = Must(ReadFile(path, 1 << 20));
  EXPECT_EQ(std::ranges::count(lines, '\n'), 15 * CallLog::kRefusalLinesPerSecond + 1);
  EXPECT_THAT(lines, HasSubstr(R"("status": "OK")"));
}

}  // namespace
}  // namespace berth
