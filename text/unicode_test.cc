#include "text/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstdlib>
#include <random>

#include "gtest/gtest.h"

namespace berth {
namespace {

using enum text_model::Normalization;

std::string Repeated(utf8proc_int32_t code, size_t count = 1) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(code, bytes.data());
  const std::string one(bytes.begin(), bytes.begin() + length);
  std::string text;
  while (count-- > 0) text += one;
  return text;
}

void ExpectSameAsUtf8proc(const std::string& text) {
  for (const auto& [form, normalize] :
       {std::pair(NORMALIZATION_NFC, &utf8proc_NFC), std::pair(NORMALIZATION_NFD, &utf8proc_NFD),
        std::pair(NORMALIZATION_NFKC, &utf8proc_NFKC),
        std::pair(NORMALIZATION_NFKD, &utf8proc_NFKD)}) {
    utf8proc_uint8_t* expected = normalize(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str()));
    EXPECT_TRUE(NormalizeUnicode(text, form) == reinterpret_cast<const char*>(expected))
        << "form " << form << " of " << text.substr(0, 100);
    std::free(expected);
  }
}

TEST(UnicodeTest, EveryCharacterNormalizesAsInUtf8proc) {
  std::string text;
  for (utf8proc_int32_t code = 1; code < 0x30000; ++code) {
    if (utf8proc_codepoint_valid(code)) text += Repeated(code);
  }
  ExpectSameAsUtf8proc(text);
}

TEST(UnicodeTest, MarksInAnyOrderNormalizeAsInUtf8proc) {
  // Letters, Hangul, marks of several classes, and characters that decompose into marks.
  constexpr std::array kCodes = {0x61,   0x65,  0xE9,  0x1EA1, 0x1100, 0x1161, 0x11A8,
                                 0xAC00, 0x301, 0x302, 0x316,  0x323,  0x327,  0x334,
                                 0x344,  0x345, 0x5B0, 0xF73,  0x1FED, 0xFF9E, 0xFDFA};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (size_t i = random() % 12; i > 0; --i) text += Repeated(kCodes[random() % kCodes.size()]);
    ExpectSameAsUtf8proc(text);
  }
}

// A quadratic sort would take many minutes over this.
TEST(UnicodeTest, AVeryLongRunOfMarksIsSorted) {
  constexpr size_t kCount = 500'000;
  const std::string text = "a" + Repeated(0x301, kCount) + Repeated(0x316, kCount);
  EXPECT_TRUE(NormalizeUnicode(text, NORMALIZATION_NFD) ==
              "a" + Repeated(0x316, kCount) + Repeated(0x301, kCount));
  EXPECT_TRUE(NormalizeUnicode(text, NORMALIZATION_NFC) ==
              Repeated(0xE1) + Repeated(0x316, kCount) + Repeated(0x301, kCount - 1));
}

}  // namespace
}  // namespace berth
