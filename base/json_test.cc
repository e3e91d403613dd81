#include "base/json.h"

#include "base/testing.h"

namespace berth {
namespace {

TEST(JsonTest, TheFirstMistakeIsReportedWithItsPlace) {
  const Json json = Must(Json::Parse(R"({"a": {"b": [1, "two"]}, "c": 4096.0})", "file"));
  EXPECT_EQ(json["c"].Integer(1, 5000), 4096);
  EXPECT_EQ(json["absent"]["deeper"].Integer(1, 9, 7), 7);
  EXPECT_OK(json.status());
  json["a"]["b"].Elements()[1].Number();
  json["c"].Bool();
  EXPECT_THAT(json.status(), FailsWith(R"(file: "a.b.1" is "two", and must be a number)"));
}

TEST(JsonTest, AnIntegerKeepsAllItsBits) {
  const Json json =
      Must(Json::Parse(R"({"a": 4611686018427387905, "b": 9223372036854775808})", "file"));
  EXPECT_EQ(json["a"].Integer(0, INT64_MAX), (int64_t{1} << 62) + 1);
  json["b"].Integer(INT64_MIN, INT64_MAX);
  EXPECT_THAT(json.status(), FailsWith(R"("b" is 9223372036854775808)"));
}

TEST(JsonTest, SaysWhyAFileIsNotJson) {
  EXPECT_OK(Json::Parse("\xEF\xBB\xBF{\r\n}", "file"));
  EXPECT_THAT(Json::Parse("", "file"), FailsWith("file is empty"));
  EXPECT_THAT(Json::Parse("{\n\"a\":", "file"), FailsWith("line 2"));
  EXPECT_THAT(Json::Parse("version https://git-lfs.github.com/spec/v1", "file"),
              FailsWith("git lfs pull"));
  EXPECT_THAT(Json::Parse(std::string(100'000, '['), "file"), FailsWith("levels deep"));
}

}  // namespace
}  // namespace berth
