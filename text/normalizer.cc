#include "text/normalizer.h"

#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace berth {

absl::StatusOr<Normalizer> Normalizer::Create(const text_model::Tokenizer& spec) {
  Normalizer normalizer(spec);
  for (const int form : spec.normalizations()) {
    if (form == text_model::NORMALIZATION_UNSPECIFIED || !text_model::Normalization_IsValid(form))
      return Unimplemented("the tokenizer's normalization ", form, " needs a newer Berth");
    if (form != text_model::NORMALIZATION_CHARACTER_MAP) continue;
    // Each use could multiply the length of a text.
    if (normalizer.character_map_) return Invalid("the tokenizer uses its character map twice");
    BERTH_ASSIGN_OR_RETURN(normalizer.character_map_, CharacterMap::Create(spec.character_map()));
  }
  return normalizer;
}

std::string Normalizer::Apply(std::string_view text, std::vector<TextSpan>& origins) const {
  std::string result(text);
  for (int i = 0; i < spec_->normalizations_size(); ++i) {
    const text_model::Normalization form = spec_->normalizations(i);
    result = origins.empty() ? Step(result, form) : TracedStep(result, form, origins);
  }
  return result;
}

std::string Normalizer::Step(std::string_view text, text_model::Normalization form) const {
  return form == text_model::NORMALIZATION_CHARACTER_MAP ? character_map_.value().Apply(text)
                                                         : NormalizeUnicode(text, form);
}

// No other step looks beyond a grapheme, so each grapheme can be followed by itself.
std::string Normalizer::TracedStep(std::string_view text, text_model::Normalization form,
                                   std::vector<TextSpan>& origins) const {
  if (form == text_model::NORMALIZATION_PREPEND_SPACE) {
    origins.insert(origins.begin(), TextSpan(origins.front()));
    return Step(text, form);
  }
  std::string result;
  const std::vector<TextSpan> before = std::exchange(origins, {});
  for (size_t start = 0; start < text.size();) {
    const size_t end = start + GraphemeBytes(text.substr(start));
    const std::string whole = Step(text.substr(start, end - start), form);
    std::string by_character;
    for (size_t at = start; at < end;) {
      const size_t length = FirstCharacter(text.substr(at)).length;
      by_character += length == end - start ? whole : Step(text.substr(at, length), form);
      origins.resize(result.size() + by_character.size(), before[at]);
      at += length;
    }
    if (by_character != whole) {
      origins.resize(result.size());
      origins.resize(result.size() + whole.size(), {before[start].begin, before[end - 1].end});
    }
    result += whole;
    start = end;
  }
  return result;
}

}  // namespace berth
