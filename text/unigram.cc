#include "text/unigram.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr int32_t kNoToken = -1;
// How much less likely an unknown character is than the rarest token.
constexpr double kUnknownPenalty = 10;

// The best cover of a word up to some byte.
struct Path {
  double score = 0;
  UnigramEncoder::Piece last = {kNoToken, 0};
};

}  // namespace

absl::StatusOr<UnigramEncoder> UnigramEncoder::Create(const text_model::Tokenizer& spec) {
  const text_model::Unigram& unigram = spec.unigram();
  if (unigram.scores_size() > spec.tokens_size() || unigram.unknown_token() < 0 ||
      unigram.unknown_token() >= unigram.scores_size() ||
      !std::ranges::all_of(unigram.scores(), [](double score) { return std::isfinite(score); })) {
    return Invalid("the tokenizer's scores do not match its vocabulary");
  }
  UnigramEncoder encoder(unigram);
  encoder.unknown_score_ = std::ranges::min(unigram.scores()) - kUnknownPenalty;
  for (int32_t id = 0; id < unigram.scores_size(); ++id) {
    const std::string_view token = spec.tokens(id);
    if (token.size() > kMaxTokenBytes)
      return Invalid("the tokenizer's token ", id, " has more than ", kMaxTokenBytes, " bytes");
    for (size_t end = 0; end < token.size();) {
      end += FirstCharacter(token.substr(end)).length;
      encoder.tokens_.try_emplace(token.substr(0, end), kNoToken);
    }
    encoder.tokens_[token] = id;
  }
  return encoder;
}

std::vector<UnigramEncoder::Piece> UnigramEncoder::Cover(std::string_view word) const {
  const int32_t unknown = spec_->unknown_token();
  std::vector<Path> paths(word.size() + 1);
  for (size_t start = 0; start < word.size();) {
    const auto offer = [&](Piece piece, double score) {
      Path& path = paths[start + piece.bytes];
      score += paths[start].score;
      if (path.last.token == kNoToken || score > path.score) path = {score, piece};
    };
    const std::string_view rest = word.substr(start);
    const size_t character = FirstCharacter(rest).length;
    bool is_known = false;
    for (size_t bytes = 0; bytes < rest.size();) {
      bytes += FirstCharacter(rest.substr(bytes)).length;
      const auto found = tokens_.find(rest.substr(0, bytes));
      if (found == tokens_.end()) break;
      if (found->second == kNoToken) continue;
      offer({found->second, bytes}, spec_->scores(found->second));
      is_known = is_known || bytes == character;
    }
    if (!is_known) offer({unknown, character}, unknown_score_);
    start += character;
  }

  std::vector<Piece> pieces;
  for (size_t end = word.size(); end > 0; end -= paths[end].last.bytes) {
    const Piece& piece = paths[end].last;
    if (piece.token == unknown && !pieces.empty() && pieces.back().token == unknown) {
      pieces.back().bytes += piece.bytes;
    } else {
      pieces.push_back(piece);
    }
  }
  std::ranges::reverse(pieces);
  return pieces;
}

}  // namespace berth
