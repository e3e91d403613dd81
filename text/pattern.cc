#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

std::string Explain(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

PCRE2_SPTR Characters(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  // \C could end a match in the middle of a character.
  pcre2_code* code =
      pcre2_compile(Characters(source), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr)
    return Invalid("the pattern ", Quoted(source), " is invalid: ", Explain(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If this fails, matching is only slower.
  return Pattern({code, pcre2_code_free});
}

absl::StatusOr<std::vector<Pattern::Match>> Pattern::FindAll(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<Match> matches;
  for (size_t start = 0; start < text.size(); start = matches.back().end) {
    const int result = pcre2_match(code_.get(), Characters(text), text.size(), start,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, data.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) return Invalid("the tokenizer cannot split this text: ", Explain(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    matches.push_back({.begin = bounds[0], .end = bounds[1]});
  }
  return matches;
}

}  // namespace berth
