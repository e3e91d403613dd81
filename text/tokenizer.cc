#include "text/tokenizer.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace berth {
namespace {

constexpr int kMaxSteps = 32;

}  // namespace

absl::StatusOr<std::unique_ptr<const Tokenizer>> Tokenizer::Create(text_model::Tokenizer spec) {
  std::unique_ptr<Tokenizer> tokenizer(new Tokenizer(std::move(spec)));
  BERTH_RETURN_IF_ERROR(tokenizer->Initialize());
  return tokenizer;
}

absl::Status Tokenizer::Initialize() {
  if (spec_.splits_size() + spec_.normalizations_size() > kMaxSteps) {
    return Invalid("the tokenizer has more than ", kMaxSteps, " normalizers and pre-tokenizers");
  }
  for (const int form : spec_.normalizations()) {
    if (form == text_model::NORMALIZATION_UNSPECIFIED || !text_model::Normalization_IsValid(form)) {
      return Unimplemented("the tokenizer's normalization ", form, " needs a newer Berth");
    }
  }
  is_control_.resize(spec_.tokens_size());
  for (const text_model::AddedToken& token : spec_.added_tokens()) {
    if (token.id() < 0 || token.id() >= spec_.tokens_size() ||
        !IsValidUtf8(spec_.tokens(token.id()))) {
      return Invalid("the tokenizer's added token ", token.id(), " has no valid text");
    }
    is_control_[token.id()] = token.special();
    const std::string& spelling = spec_.tokens(token.id());
    if (token.normalized()) {
      normalized_tokens_.Add(Normalize(spelling), token);
    } else {
      raw_tokens_.Add(spelling, token);
    }
  }
  for (const text_model::Split& split : spec_.splits()) {
    std::optional<Pattern>& pattern = patterns_.emplace_back();
    if (split.pattern().empty()) continue;
    BERTH_ASSIGN_OR_RETURN(pattern, Pattern::Compile(split.pattern()));
  }
  if (spec_.has_word_pieces()) {
    BERTH_ASSIGN_OR_RETURN(word_pieces_, WordPieceEncoder::Create(spec_));
  } else {
    BERTH_ASSIGN_OR_RETURN(byte_pairs_, BytePairEncoder::Create(spec_));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       ControlTokens control_tokens,
                                                       bool is_start) const {
  if (text.size() > kMaxTextBytes) {
    return Invalid("the text is too long: it has ", text.size(), " bytes, and the limit is ",
                   kMaxTextBytes);
  }
  if (!IsValidUtf8(text)) return Invalid("the text is not valid UTF-8");
  std::vector<int32_t> tokens;
  for (const AddedTokens::Run& raw : raw_tokens_.Split(text, control_tokens)) {
    const std::string normalized = Normalize(raw.text);
    for (const AddedTokens::Run& run : normalized_tokens_.Split(normalized, control_tokens)) {
      BERTH_RETURN_IF_ERROR(AppendWords(run.text, 0, std::exchange(is_start, false), tokens));
      if (run.token) tokens.push_back(*run.token);
    }
    if (raw.token) tokens.push_back(*raw.token);
  }
  return tokens;
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::EncodePrompt(std::string_view text,
                                                             size_t most_tokens) const {
  BERTH_ASSIGN_OR_RETURN(std::vector<int32_t> tokens, Encode(text));
  const size_t around = spec_.prefix_size() + spec_.suffix_size();
  const size_t kept = std::min(tokens.size(), most_tokens - std::min(most_tokens, around));
  if (spec_.truncates_left())
    tokens.erase(tokens.begin(), tokens.end() - static_cast<ptrdiff_t>(kept));
  tokens.resize(kept);
  tokens.insert(tokens.begin(), spec_.prefix().begin(), spec_.prefix().end());
  tokens.insert(tokens.end(), spec_.suffix().begin(), spec_.suffix().end());
  return tokens;
}

std::string_view Tokenizer::TokenBytes(int32_t token) const {
  if (token < 0 || token >= spec_.tokens_size() || is_control_[token]) return {};
  return spec_.tokens(token);
}

std::string_view Tokenizer::Spelling(int32_t token) const {
  if (token < 0 || token >= spec_.tokens_size()) return {};
  return spec_.tokens(token);
}

std::string Tokenizer::Normalize(std::string_view text) const {
  std::string result(text);
  for (int i = 0; i < spec_.normalizations_size(); ++i) {
    result = NormalizeUnicode(result, spec_.normalizations(i));
  }
  return result;
}

absl::Status Tokenizer::AppendWords(std::string_view text, int split, bool is_start,
                                    std::vector<int32_t>& tokens) const {
  if (text.empty()) return absl::OkStatus();
  if (split == spec_.splits_size()) {
    if (byte_pairs_) byte_pairs_->Append(text, tokens);
    if (word_pieces_) word_pieces_->Append(text, tokens);
    return absl::OkStatus();
  }
  const text_model::Split& rule = spec_.splits(split);
  std::string spaced;
  if (rule.adds_prefix_space() && (is_start || !rule.adds_only_at_start()) &&
      !text.starts_with(' '))
    text = spaced = absl::StrCat(" ", text);

  std::vector<Pattern::Match> matches;
  if (const std::optional<Pattern>& pattern = patterns_[split]) {
    BERTH_ASSIGN_OR_RETURN(matches, pattern->FindAll(text));
  }
  matches.push_back({.begin = text.size(), .end = text.size()});
  size_t gap = 0;
  for (const auto [begin, end] : matches) {
    if (!rule.drops_gaps()) {
      BERTH_RETURN_IF_ERROR(
          AppendWords(text.substr(gap, begin - gap), split + 1, is_start && gap == 0, tokens));
    }
    if (!rule.drops_matches()) {
      BERTH_RETURN_IF_ERROR(
          AppendWords(text.substr(begin, end - begin), split + 1, is_start && begin == 0, tokens));
    }
    gap = end;
  }
  return absl::OkStatus();
}

}  // namespace berth
