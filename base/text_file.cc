#include "base/text_file.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

absl::StatusOr<std::string> FromUtf16(std::string_view saved) {
  const size_t high = saved[0] == '\xFF' ? 1 : 0;
  const auto unit = [&](size_t at) -> char32_t {
    return at + 2 > saved.size() ? 0
                                 : static_cast<uint8_t>(saved[at + high]) << 8 |
                                       static_cast<uint8_t>(saved[at + 1 - high]);
  };
  if (saved.size() % 2 != 0) return Invalid("it is UTF-16 that is cut short");
  std::string text;
  for (size_t at = 0; at < saved.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0x36 && unit(at + 2) >> 10 == 0x37)
      code = 0x10000 + (code % 1024 << 10) + unit(at += 2) % 1024;
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>((more > 0 ? 0xFF80 >> more : 0) | code >> 6 * more);
    for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i) % 64);
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> AsPlainUtf8(std::string_view saved) {
  std::string converted;
  if (saved.starts_with("\xFF\xFE") || saved.starts_with("\xFE\xFF")) {
    BERTH_ASSIGN_OR_RETURN(converted, FromUtf16(saved));
    saved = converted;
  }
  if (!IsValidUtf8(saved) || saved.find('\0') != std::string_view::npos)
    return Invalid("it is not valid UTF-8 text. Save it as UTF-8.");
  return absl::StrReplaceAll(absl::StripPrefix(saved, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, uint64_t limit) {
  BERTH_ASSIGN_OR_RETURN(const std::string saved, ReadFile(path, limit));
  return Annotate(AsPlainUtf8(saved), Quoted(path.native()));
}

}  // namespace berth
