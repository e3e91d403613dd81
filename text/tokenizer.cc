#include "text/tokenizer.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr int kMaxSteps = 32;

absl::Status CheckText(std::string_view text) {
  if (text.size() > Tokenizer::kMaxTextBytes) {
    return Invalid("the text is too long: it has ", text.size(), " bytes, and the limit is ",
                   Tokenizer::kMaxTextBytes);
  }
  return IsValidUtf8(text) ? absl::OkStatus() : Invalid("the text is not valid UTF-8");
}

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
  BERTH_ASSIGN_OR_RETURN(normalizer_, Normalizer::Create(spec_));
  is_control_.resize(spec_.tokens_size());
  for (const text_model::AddedToken& token : spec_.added_tokens()) {
    if (token.id() < 0 || token.id() >= spec_.tokens_size() ||
        !IsValidUtf8(spec_.tokens(token.id()))) {
      return Invalid("the tokenizer's added token ", token.id(), " has no valid text");
    }
    is_control_[token.id()] = token.special();
    const std::string& spelling = spec_.tokens(token.id());
    if (token.normalized()) {
      std::vector<TextSpan> untraced;
      normalized_tokens_.Add(normalizer_->Apply(spelling, untraced), token);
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
  } else if (spec_.has_unigram()) {
    BERTH_ASSIGN_OR_RETURN(unigram_, UnigramEncoder::Create(spec_));
  } else {
    BERTH_ASSIGN_OR_RETURN(byte_pairs_, BytePairEncoder::Create(spec_));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       ControlTokens control_tokens,
                                                       bool is_start) const {
  BERTH_RETURN_IF_ERROR(CheckText(text));
  BERTH_ASSIGN_OR_RETURN(Traced result, EncodeWhole({text}, control_tokens, is_start));
  return std::move(result.tokens);
}

absl::StatusOr<Tokenizer::Traced> Tokenizer::Trace(std::string_view text) const {
  BERTH_RETURN_IF_ERROR(CheckText(text));
  std::vector<TextSpan> origins;
  for (uint32_t begin = 0; begin < text.size(); begin = origins.size()) {
    const auto end = static_cast<uint32_t>(begin + FirstCharacter(text.substr(begin)).length);
    origins.resize(end, {begin, end});
  }
  BERTH_ASSIGN_OR_RETURN(Traced result,
                         EncodeWhole({text, origins}, ControlTokens::kParse, /*is_start=*/true));
  for (TextSpan& span : result.spans) {
    while (span.begin < span.end && text[span.begin] == ' ') ++span.begin;
    while (span.begin < span.end && text[span.end - 1] == ' ') --span.end;
  }
  return result;
}

absl::StatusOr<Tokenizer::Traced> Tokenizer::EncodeWhole(const Piece& whole,
                                                         ControlTokens control_tokens,
                                                         bool is_start) const {
  Traced result;
  for (const AddedTokens::Run& raw : raw_tokens_.Split(whole.text, control_tokens)) {
    const std::span<const TextSpan> own = whole.Narrowed(raw.text).origins;
    std::vector<TextSpan> origins(own.begin(), own.end());
    const std::string text = normalizer_.value().Apply(raw.text, origins);
    const Piece normalized = {text, origins};
    for (const AddedTokens::Run& run : normalized_tokens_.Split(text, control_tokens)) {
      BERTH_RETURN_IF_ERROR(
          AppendWords(normalized.Narrowed(run.text), 0, std::exchange(is_start, false), result));
      if (run.token) AppendToken(*run.token, normalized.Narrowed(run.spelling), result);
    }
    if (raw.token) AppendToken(*raw.token, whole.Narrowed(raw.spelling), result);
  }
  return result;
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

Tokenizer::Piece Tokenizer::Piece::Narrowed(std::string_view part) const {
  if (origins.empty()) return {part};
  return {part, origins.subspan(part.data() - text.data(), part.size())};
}

void Tokenizer::AppendToken(int32_t token, const Piece& piece, Traced& result) {
  result.tokens.push_back(token);
  if (!piece.origins.empty())
    result.spans.push_back({piece.origins.front().begin, piece.origins.back().end});
}

size_t Tokenizer::BytesCovered(int32_t token, std::string_view rest, bool starts_word) const {
  std::string_view spelling = spec_.tokens(token);
  if (!starts_word) absl::ConsumePrefix(&spelling, spec_.word_pieces().continuation_prefix());
  return rest.starts_with(spelling) ? spelling.size() : FirstCharacter(rest).length;
}

void Tokenizer::AppendWord(const Piece& word, Traced& result) const {
  size_t at = 0;
  if (unigram_) {
    for (const auto [token, bytes] : unigram_->Cover(word.text)) {
      AppendToken(token, word.Narrowed(word.text.substr(at, bytes)), result);
      at += bytes;
    }
    return;
  }
  const size_t first = result.tokens.size();
  if (byte_pairs_) byte_pairs_->Append(word.text, result.tokens);
  if (word_pieces_) word_pieces_->Append(word.text, result.tokens);
  for (size_t i = first; i < result.tokens.size() && !word.origins.empty(); ++i) {
    const size_t begin = std::min(at, word.text.size() - 1);
    // The last token takes what is left, as an unknown one must.
    at = i + 1 == result.tokens.size()
             ? word.text.size()
             : begin + std::max<size_t>(
                           1, BytesCovered(result.tokens[i], word.text.substr(begin), i == first));
    result.spans.push_back({word.origins[begin].begin, word.origins[at - 1].end});
  }
}

absl::Status Tokenizer::AppendWords(Piece piece, int split, bool is_start, Traced& result) const {
  if (piece.text.empty()) return absl::OkStatus();
  if (split == spec_.splits_size()) {
    AppendWord(piece, result);
    return absl::OkStatus();
  }
  const text_model::Split& rule = spec_.splits(split);
  std::string spaced;
  std::vector<TextSpan> spaced_origins;
  if (rule.adds_prefix_space() && (is_start || !rule.adds_only_at_start()) &&
      !piece.text.starts_with(' ')) {
    spaced = absl::StrCat(" ", piece.text);
    if (!piece.origins.empty()) spaced_origins.push_back(piece.origins.front());
    spaced_origins.insert(spaced_origins.end(), piece.origins.begin(), piece.origins.end());
    piece = {spaced, spaced_origins};
  }

  const std::string_view text = piece.text;
  std::vector<Pattern::Match> matches;
  if (const std::optional<Pattern>& pattern = patterns_[split]) {
    BERTH_ASSIGN_OR_RETURN(matches, pattern->FindAll(text));
  }
  matches.push_back({.begin = text.size(), .end = text.size()});
  size_t gap = 0;
  for (const auto [begin, end] : matches) {
    if (!rule.drops_gaps()) {
      BERTH_RETURN_IF_ERROR(AppendWords(piece.Narrowed(text.substr(gap, begin - gap)), split + 1,
                                        is_start && gap == 0, result));
    }
    if (!rule.drops_matches()) {
      BERTH_RETURN_IF_ERROR(AppendWords(piece.Narrowed(text.substr(begin, end - begin)), split + 1,
                                        is_start && begin == 0, result));
    }
    gap = end;
  }
  return absl::OkStatus();
}

}  // namespace berth
