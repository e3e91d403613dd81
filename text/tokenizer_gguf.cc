#include "text/tokenizer_gguf.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/spellings.h"

namespace berth {
namespace {

enum Kind { kNormal = 1, kUnknown, kControl, kUserDefined };

// Finding a piece's merges takes the square of its length.
constexpr size_t kLongestPiece = 256;

// Converters often name only one of a model's stop tokens, or give one the wrong kind. So these
// spellings are control tokens that stop a generation, whatever the file says.
constexpr std::array<std::string_view, 17> kStopSpellings = {"<|return|>",
                                                             "<|call|>",
                                                             "<turn|>",
                                                             "<|endoftext|>",
                                                             "<|end_of_text|>",
                                                             "<|im_end|>",
                                                             "<|eot_id|>",
                                                             "<|eom_id|>",
                                                             "<|end|>",
                                                             "<end_of_turn>",
                                                             "<end_of_utterance>",
                                                             "<EOT>",
                                                             "_<EOT>",
                                                             "<｜end▁of▁sentence｜>",
                                                             "<|fim_pad|>",
                                                             "<|repo_name|>",
                                                             "<|file_sep|>"};
// These stop it only as control tokens, since they are ordinary text in some vocabularies.
constexpr std::array<std::string_view, 11> kStopSpellingsOfControlTokens = {
    "</s>",  "<eos>",        "[EOS]",      "[EOT]",  "<fim-pad>", "<fim_pad>",
    "<PAD>", "<|fim_repo|>", "<fim-repo>", "<REPO>", "<reponame>"};

bool HasKind(const GgufVocabulary& vocabulary, size_t id, Kind kind) {
  if (std::ranges::count(kStopSpellings, vocabulary.tokens[id]) > 0) return kind == kControl;
  return id < vocabulary.kinds.size() ? vocabulary.kinds[id] == static_cast<float>(kind)
                                      : kind == kNormal;
}

std::string WordsWith(std::string_view digits) {
  return absl::StrCat(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)", digits,
                      R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// Words that are cut where small letters give way to capitals.
std::string CasedWordsWith(std::string_view ending, std::string_view digits) {
  constexpr std::string_view kBefore = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kSmall = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  return absl::StrCat(kBefore, "*", kSmall, "+", ending, "|", kBefore, "+", kSmall, "*", ending,
                      "|", digits, R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

class Importer {
 public:
  Importer(const Json& settings, const GgufVocabulary& vocabulary)
      : settings_(settings), vocabulary_(vocabulary) {}

  absl::StatusOr<text_model::Tokenizer> Import() && {
    const Json model = Setting("model");
    if (vocabulary_.tokens.empty()) model.Reject("and the file has no tokenizer.ggml.tokens");
    for (const std::string& token : vocabulary_.tokens) {
      ids_.try_emplace(token, spec_.tokens_size());
      spec_.add_tokens(token);
    }
    if (model.String() == "gpt2") {
      ReadByteLevel();
    } else if (model.String() == "llama") {
      ReadSentencePiece();
    } else if (model.String() == "gemma4") {
      ReadGemma4();
    } else {
      model.RejectAsUnsupported("gemma4, gpt2 and llama");
    }
    for (int32_t id = 0; id < spec_.tokens_size(); ++id) ReadKind(id);
    if (Setting("add_bos_token").Bool(starts_by_default_)) spec_.add_prefix(Id("bos", 1));
    if (Setting("add_eos_token").Bool(false)) spec_.add_suffix(Id("eos", 2));
    BERTH_RETURN_IF_ERROR(settings_.status());
    return std::move(spec_);
  }

 private:
  Json Setting(std::string_view name) const {
    return settings_[absl::StrCat("tokenizer.ggml.", name)];
  }

  int32_t Id(std::string_view role, int32_t fallback) const {
    return static_cast<int32_t>(Setting(absl::StrCat(role, "_token_id"))
                                    .Integer(0, std::max(spec_.tokens_size() - 1, 0), fallback));
  }

  bool Is(int32_t id, Kind kind) const { return HasKind(vocabulary_, id, kind); }

  void ReadKind(int32_t id) {
    if (!Is(id, kUnknown) && !Is(id, kControl) && !Is(id, kUserDefined)) return;
    if (!IsValidUtf8(vocabulary_.tokens[id])) return;
    text_model::AddedToken& token = *spec_.add_added_tokens();
    token.set_id(id);
    token.set_special(!Is(id, kUserDefined));
    // Byte-level files have these as they are.
    if (!spec_.byte_pairs().starts_from_characters() || token.special())
      spec_.set_tokens(id, vocabulary_.tokens[id]);
  }

  void SplitBy(std::initializer_list<std::string_view> patterns) {
    for (const std::string_view pattern : patterns)
      spec_.add_splits()->set_pattern(ToPcre(pattern));
  }

  // The file has only a name for how words are split.
  void ReadSplits() {
    const std::string name = Setting("pre").String("default");
    if (name == "gpt-2") {
      SplitBy({kByteLevelPattern});
    } else if (name == "smollm" || name == "starcoder" || name == "refact") {
      SplitBy({R"(\p{N})", kByteLevelPattern});
    } else if (name == "qwen2" || name == "deepseek-r1-qwen") {
      spec_.add_normalizations(text_model::NORMALIZATION_NFC);
      SplitBy({WordsWith(R"(\p{N})")});
    } else if (name == "llama-bpe" || name == "llama3" || name == "llama-v3") {
      SplitBy({WordsWith(R"(\p{N}{1,3})")});
      spec_.mutable_byte_pairs()->set_takes_whole_words(true);
      starts_by_default_ = true;
    } else if (name == "smaug-bpe" || name == "dbrx") {
      SplitBy({WordsWith(R"(\p{N}{1,3})")});
    } else if (name == "qwen35") {
      spec_.add_normalizations(text_model::NORMALIZATION_NFC);
      SplitBy({kQwen35Pattern});
    } else if (name == "gpt-4o") {
      SplitBy({CasedWordsWith("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", R"(\p{N}{1,3})")});
    } else if (name == "tekken") {
      SplitBy({CasedWordsWith("", R"(\p{N})")});
      spec_.mutable_byte_pairs()->set_takes_whole_words(true);
      starts_by_default_ = true;
    } else if (name == "deepseek-v3" || name == "joyai-llm") {
      SplitBy({R"(\p{N}{1,3})", "[\u4e00-\u9fa5\u3040-\u30ff]+",
               R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)"
               R"( ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"});
    } else if (name == "default") {
      SplitBy({R"([\p{P}$+<=>^~|]+)", kByteLevelPattern, R"(\p{N}+)", "[0-9]{3}"});
    } else {
      Setting("pre").RejectAsUnsupported(
          "dbrx, deepseek-v3, default, gpt-2, gpt-4o, llama-bpe, qwen2, qwen35, refact, smaug-bpe, "
          "smollm, starcoder and tekken");
    }
  }

  // False unless all three are tokens.
  bool AddMerge(std::string_view left, std::string_view right) {
    const std::array found = {ids_.find(left), ids_.find(right),
                              ids_.find(absl::StrCat(left, right))};
    if (std::ranges::count(found, ids_.end()) > 0) return false;
    for (const auto& entry : found) spec_.mutable_byte_pairs()->add_merges(entry->second);
    return true;
  }

  void ReadByteLevel() {
    ReadSplits();
    ReadAsByteLevel(spec_);
    ReadMerges();
  }

  // SentencePiece's spellings, with a list of merges.
  void ReadGemma4() {
    spec_.add_normalizations(text_model::NORMALIZATION_PLAIN_SPACES);
    starts_by_default_ = true;
    ReadAsSentencePiece(/*falls_back=*/true, spec_);
    spec_.mutable_byte_pairs()->set_unknown_token(Id("unknown", 0));
    ReadMerges();
  }

  void ReadMerges() {
    for (const std::string& merge : vocabulary_.merges) {
      const std::pair<std::string_view, std::string_view> parts =
          absl::StrSplit(merge, absl::MaxSplits(' ', 1));
      if (!AddMerge(parts.first, parts.second))
        return Setting("model").Reject("and its merge " + Quoted(merge) + " is not of tokens");
    }
  }

  // Any two tokens that spell a third merge, and the third's score says how soon.
  void ReadSentencePiece() {
    const std::span scores = vocabulary_.scores;
    if (scores.size() != vocabulary_.tokens.size() ||
        std::ranges::any_of(scores, [](float x) { return std::isnan(x); }))
      return Setting("model").Reject("and tokenizer.ggml.scores must have a number for each token");
    if (Setting("add_space_prefix").Bool(true))
      spec_.add_normalizations(text_model::NORMALIZATION_PREPEND_SPACE);
    spec_.add_normalizations(text_model::NORMALIZATION_PLAIN_SPACES);
    starts_by_default_ = true;
    ReadAsSentencePiece(/*falls_back=*/true, spec_);
    text_model::BytePairs& pairs = *spec_.mutable_byte_pairs();
    pairs.set_unknown_token(Id("unknown", 0));
    std::vector<float> order(scores.begin(), scores.end());
    std::ranges::sort(order, std::greater());
    for (int32_t id = 0; id < spec_.tokens_size(); ++id) {
      const std::string_view piece = vocabulary_.tokens[id];
      if (!Is(id, kNormal) || piece.size() > kLongestPiece) continue;
      const auto rank = std::ranges::lower_bound(order, scores[id], std::greater()) - order.begin();
      for (size_t cut = 1; cut < piece.size(); ++cut) {
        if (AddMerge(piece.substr(0, cut), piece.substr(cut)))
          pairs.add_ranks(static_cast<int32_t>(rank));
      }
    }
  }

  const Json& settings_;
  const GgufVocabulary& vocabulary_;
  text_model::Tokenizer spec_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;  // By spelling in the file.
  bool starts_by_default_ = false;
};

}  // namespace

absl::StatusOr<text_model::Tokenizer> ImportTokenizer(const Json& settings,
                                                      const GgufVocabulary& vocabulary) {
  return Importer(settings, vocabulary).Import();
}

std::set<int32_t> GgufStopTokens(const Json& settings, const GgufVocabulary& vocabulary) {
  constexpr int64_t kSentencePieceEnd = 2;
  const bool is_sentencepiece = settings["tokenizer.ggml.model"].String("") == "llama";
  std::set<int32_t> tokens;
  for (const std::string_view role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    // For none, some writers have -1, and others its unsigned form.
    const int64_t id = settings[absl::StrCat("tokenizer.ggml.", role, "_token_id")].Integer(
        -1, UINT32_MAX, role == "eos" && is_sentencepiece ? kSentencePieceEnd : -1);
    if (id >= 0 && id <= INT32_MAX) tokens.insert(static_cast<int32_t>(id));
  }
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    const std::string& spelling = vocabulary.tokens[id];
    if (HasKind(vocabulary, id, kControl) &&
        (std::ranges::count(kStopSpellings, spelling) > 0 ||
         std::ranges::count(kStopSpellingsOfControlTokens, spelling) > 0))
      tokens.insert(static_cast<int32_t>(id));
  }
  return tokens;
}

}  // namespace berth
