#include "base/utf8.h"

#include "base/testing.h"

namespace berth {
namespace {

TEST(Utf8Test, RefusesOverlongFormsSurrogatesAndCutCharacters) {
  EXPECT_TRUE(IsValidUtf8("aé€😀"));
  for (const char* bytes :
       {"\xC0\x80", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\x80", "\xF0\x9F\x98"}) {
    EXPECT_FALSE(IsValidUtf8(bytes)) << Printable(bytes);
  }
}

TEST(Utf8Test, PrintableTextCannotSteerATerminal) {
  EXPECT_EQ(Printable("é\x1b[2J\n\xC2\x9B\xFF"), "é\\x1b[2J\\x0a\\xc2\\x9b\\xff");
  EXPECT_EQ(PrintableLines("a\n\tb\r"), "a\n\tb\\x0d");
  EXPECT_LT(Quoted(std::string(100'000, 'x')).size(), 400U);
}

}  // namespace
}  // namespace berth
