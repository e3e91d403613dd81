#include "text/text_stream.h"

#include <random>

#include "base/testing.h"
#include "base/utf8.h"

namespace berth {
namespace {

TEST(TextStreamTest, ACharacterThatSpansTokensComesOutWhole) {
  TextStream stream;
  EXPECT_EQ(stream.Add(" a\xF0\x9F"), " a");
  EXPECT_EQ(stream.Add("\x98"), "");
  EXPECT_EQ(stream.Add("\x80 b\xE2\x82"), "😀 b");
  EXPECT_EQ(stream.Finish(), kReplacementCharacter);
}

TEST(TextStreamTest, AStopStringIsNeverShownEvenInPart) {
  TextStream stream({"END", "\n\n"});
  EXPECT_EQ(stream.Add("the E"), "the ");
  EXPECT_EQ(stream.Add("NEMY EN"), "ENEMY ");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.Add("Ds here\n\n"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.Finish(), "");
}

TEST(TextStreamTest, HoweverBytesAreCutThePiecesAreValidAndJoinToTheWhole) {
  const std::vector<std::string> alphabet = {"a",    "b",        "é",  "\xC3",
                                             "\xA9", "\xF0\x9F", "😀", "\xFF"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes;
    for (int i = 0; i < 20; ++i) bytes += alphabet[random() % alphabet.size()];
    TextStream whole;
    std::string expected(whole.Add(bytes));
    expected += whole.Finish();

    TextStream stream({"éab"});
    std::string joined;
    for (size_t at = 0, length = 0; at < bytes.size(); at += length) {
      length = 1 + random() % 4;
      joined += stream.Add(bytes.substr(at, length));
      ASSERT_TRUE(IsValidUtf8(joined));
    }
    ASSERT_EQ(joined.append(stream.Finish()), expected.substr(0, expected.find("éab")));
  }
}

TEST(TextStreamTest, StopStringsHaveLimits) {
  EXPECT_THAT(TextStream::CheckStopStrings({""}), FailsWith("1 to 256 bytes"));
  EXPECT_THAT(TextStream::CheckStopStrings({"\xC3"}), FailsWith("UTF-8"));
  EXPECT_THAT(TextStream::CheckStopStrings({17, "x"}), FailsWith("the limit is 16"));
}

TEST(TextStreamTest, AControlTokenCanBePartOfAStopStringAndIsNeverShown) {
  TextStream stream({"\n<|turn|>user"});
  std::string text(stream.Add("a\n"));
  text += stream.AddHidden("<|turn|>");
  text += stream.Add("b\n");
  text += stream.AddHidden("<|turn|>");
  EXPECT_FALSE(stream.stopped());
  text += stream.Add("user");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(text, "a\nb");
}

}  // namespace
}  // namespace berth
