#include "text/tokenizer_json.h"

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/post_processors.h"
#include "text/spellings.h"

namespace berth {
namespace {

// The steps of a stage, which is absent, one step, or a Sequence with a list under `key`.
std::vector<Json> StepsOf(const Json& stage, std::string_view key) {
  if (!stage.present()) return {};
  if (stage["type"].String() != "Sequence") return {stage};
  std::vector<Json> steps;
  for (const Json& element : stage[key].Elements()) {
    for (const Json& step : StepsOf(element, key)) steps.push_back(step);
  }
  return steps;
}

class Importer {
 public:
  explicit Importer(const TokenizerChanges& changes) : changes_(changes) {}

  absl::StatusOr<text_model::Tokenizer> Import(const Json& json) && {
    const Json model = json["model"];
    // The oldest files name no type.
    const std::string type = model["type"].String(model["merges"].present()   ? "BPE"
                                                  : model["vocab"].is_array() ? "Unigram"
                                                                              : "WordPiece");
    if (type == "BPE") {
      ReadBytePairs(json);
    } else if (type == "WordPiece") {
      ReadWordPieces(json);
    } else if (type == "Unigram") {
      ReadUnigram(json);
    } else {
      model["type"].RejectAsUnsupported("BPE, WordPiece and Unigram");
    }
    for (const Json& step : StepsOf(Stage(json, "normalizer"), "normalizers")) ReadNormalizer(step);
    if (needs_plain_spaces_) spec_.add_normalizations(text_model::NORMALIZATION_PLAIN_SPACES);
    if (type != "WordPiece" && !marks_spaces_)
      json["pre_tokenizer"].RejectAsUnsupported("byte-level BPE, and SentencePiece's");
    for (const Json& step : StepsOf(json["post_processor"], "processors"))
      ReadPostProcessor(step, spec_);
    for (const Json& token : json["added_tokens"].Elements())
      AddToken(ReadAddedToken(token, token["special"].Bool(false)), ReadTokenId(token["id"]));
    for (const TokenizerChanges::Token& token : changes_.tokens) {
      const auto known = ids_.find(token.content);
      AddToken(token, known != ids_.end() ? known->second : spec_.tokens_size());
    }
    BERTH_RETURN_IF_ERROR(json.status());
    return std::move(spec_);
  }

 private:
  void ReadBytePairs(const Json& json) {
    const Json model = json["model"];
    const std::vector<Json> splitters = StepsOf(Stage(json, "pre_tokenizer"), "pretokenizers");
    const bool is_byte_level =
        !splitters.empty() && splitters.back()["type"].String() == "ByteLevel";
    ReadSettings(model);
    if (const std::optional<int32_t> unknown = ReadVocabulary(model))
      spec_.mutable_byte_pairs()->set_unknown_token(*unknown);
    for (const Json& step : splitters) ReadPreTokenizer(step, &step == &splitters.back());
    for (const Json& step : StepsOf(json["decoder"], "decoders")) CheckDecoder(step, is_byte_level);
    is_byte_level ? ReadAsByteLevel(spec_)
                  : ReadAsSentencePiece(model["byte_fallback"].Bool(false), spec_);
    for (const Json& merge : model["merges"].Elements()) ReadMerge(merge);
    // Spaces that are neither marked nor split off would be characters like any other.
    marks_spaces_ = marks_spaces_ || is_byte_level;
  }

  // Those that undo what the rest does. Strip takes the space off a whole text, which an answer
  // that continues a prompt is not.
  static void CheckDecoder(const Json& step, bool is_byte_level) {
    const std::string type = step["type"].String();
    if (is_byte_level ? type == "ByteLevel"
                      : type == "Metaspace" || type == "ByteFallback" || type == "Fuse" ||
                            type == "Strip" || Replaces(step, kSpaceMark, " "))
      return;
    step["type"].RejectAsUnsupported("ByteLevel, or those of SentencePiece");
  }

  static bool Replaces(const Json& step, std::string_view from, std::string_view to) {
    return step["type"].String() == "Replace" && step["pattern"]["String"].String("") == from &&
           step["content"].String() == to;
  }

  void ReadWordPieces(const Json& json) {
    const Json model = json["model"];
    if (const Json type = Stage(json, "pre_tokenizer")["type"];
        type.String("") != "BertPreTokenizer") {
      type.RejectAsUnsupported("BertPreTokenizer for WordPiece");
    }
    DropWhiteSpace(*spec_.add_splits());
    spec_.add_splits()->set_pattern(
        R"([!-/:-@\[-`{-~\p{P}])");  // Punctuation, with ASCII's symbols.
    text_model::WordPieces& pieces = *spec_.mutable_word_pieces();
    pieces.set_continuation_prefix(model["continuing_subword_prefix"].String("##"));
    pieces.set_max_word_length(model["max_input_chars_per_word"].Integer(1, 1000, 100));
    const std::optional<int32_t> unknown = ReadVocabulary(model);
    if (!unknown) model["unk_token"].Reject("which the vocabulary does not have");
    pieces.set_unknown_token(unknown.value_or(0));
  }

  void ReadUnigram(const Json& json) {
    const Json model = json["model"];
    if (model["byte_fallback"].Bool(false)) model["byte_fallback"].RejectAsUnsupported();
    text_model::Unigram& unigram = *spec_.mutable_unigram();
    unigram.set_unknown_token(ReadTokenId(model["unk_id"]));
    for (const Json& entry : model["vocab"].Elements()) {
      const std::vector<Json> parts = entry.Elements();
      if (parts.size() != 2) return entry.Reject("and must be a token and its score");
      const std::string token = parts[0].String();
      ids_[token] = spec_.tokens_size();
      // No word has a space that is not marked, so a token with one is never used.
      spec_.add_tokens(
          absl::StrContains(token, ' ') ? "" : absl::StrReplaceAll(token, {{kSpaceMark, " "}}));
      unigram.add_scores(parts[1].Number());
    }
    const std::vector<Json> splitters = StepsOf(Stage(json, "pre_tokenizer"), "pretokenizers");
    for (const Json& step : splitters) ReadPreTokenizer(step, &step == &splitters.back());
    for (const Json& step : StepsOf(json["decoder"], "decoders"))
      CheckDecoder(step, /*is_byte_level=*/false);
  }

  static void DropWhiteSpace(text_model::Split& split) {
    split.set_pattern(ToPcre(R"(\s+)"));
    split.set_drops_matches(true);
  }

  void ReadSettings(const Json& model) {
    if (!model["merges"].is_array()) model["merges"].Reject("and must be a list");
    if (model["dropout"].Number(0) != 0) model["dropout"].RejectAsUnsupported();
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model[affix].String("").empty()) model[affix].RejectAsUnsupported();
    }
    spec_.mutable_byte_pairs()->set_takes_whole_words(model["ignore_merges"].Bool(false));
    spec_.mutable_byte_pairs()->set_fuses_unknown(model["fuse_unk"].Bool(false));
  }

  void ReadNormalizer(const Json& step) {
    using enum text_model::Normalization;
    const std::string type = step["type"].String();
    text_model::Normalization form{};
    if (type == "BertNormalizer") {
      const bool lowercase = step["lowercase"].Bool(true);
      if (step["clean_text"].Bool(true)) spec_.add_normalizations(NORMALIZATION_CLEAN);
      if (step["handle_chinese_chars"].Bool(true))
        spec_.add_normalizations(NORMALIZATION_SPACE_IDEOGRAPHS);
      if (step["strip_accents"].Bool(lowercase)) {
        spec_.add_normalizations(NORMALIZATION_NFD);
        spec_.add_normalizations(NORMALIZATION_DROP_MARKS);
      }
      if (lowercase) spec_.add_normalizations(NORMALIZATION_LOWERCASE);
    } else if (type == "Prepend" && step["prepend"].String() == kSpaceMark) {
      spec_.add_normalizations(NORMALIZATION_PREPEND_SPACE);
    } else if (Replaces(step, " ", kSpaceMark)) {
      marks_spaces_ = needs_plain_spaces_ = true;
    } else if (type == "Precompiled") {
      const Json table = step["precompiled_charsmap"];
      if (!absl::Base64Unescape(table.String(""), spec_.mutable_character_map()))
        table.Reject("and must be Base64");
      if (!spec_.character_map().empty()) spec_.add_normalizations(NORMALIZATION_CHARACTER_MAP);
    } else if (type == "Lowercase") {
      spec_.add_normalizations(NORMALIZATION_LOWERCASE);
    } else if (type.starts_with("NF") &&
               text_model::Normalization_Parse("NORMALIZATION_" + type, &form)) {
      spec_.add_normalizations(form);
    } else {
      step["type"].RejectAsUnsupported(
          "NFC, NFD, NFKC, NFKD, Lowercase, BertNormalizer, Precompiled, and Prepend and Replace "
          "for "
          "SentencePiece's space");
    }
  }

  void ReadPreTokenizer(const Json& step, bool is_last) {
    const std::string type = step["type"].String();
    // Gemma splits at spaces after it has replaced them all.
    if (type == "Split" && marks_spaces_ && step["pattern"]["String"].String("") == " " &&
        !step["invert"].Bool(false))
      return;
    text_model::Split& split = *spec_.add_splits();
    if (is_last && type == "ByteLevel") {
      split.set_adds_prefix_space(
          changes_.adds_prefix_space.value_or(step["add_prefix_space"].Bool(true)));
      if (step["use_regex"].Bool(true)) split.set_pattern(ToPcre(kByteLevelPattern));
    } else if (is_last && type == "Metaspace" && step["replacement"].String() == kSpaceMark) {
      const std::string scheme =
          step["prepend_scheme"].String(step["add_prefix_space"].Bool(true) ? "always" : "never");
      split.set_adds_prefix_space(scheme != "never");
      split.set_adds_only_at_start(scheme == "first");
      if (step["split"].Bool(true)) split.set_pattern(" [^ ]*");
      marks_spaces_ = needs_plain_spaces_ = true;
    } else if (!is_last && type == "WhitespaceSplit") {
      DropWhiteSpace(split);
    } else if (!is_last && type == "Digits") {
      split.set_pattern(step["individual_digits"].Bool(false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (!is_last && type == "Split") {
      ReadSplit(step, split);
    } else {
      step["type"].RejectAsUnsupported(
          "Split, WhitespaceSplit and Digits, followed by one ByteLevel or Metaspace");
    }
  }

  static void ReadSplit(const Json& step, text_model::Split& split) {
    if (const Json literal = step["pattern"]["String"]; literal.present()) {
      split.set_pattern(R"(\Q)" + absl::StrReplaceAll(literal.String(), {{R"(\E)", R"(\E\\E\Q)"}}));
    } else {
      split.set_pattern(ToPcre(step["pattern"]["Regex"].String()));
    }
    const std::string behavior = step["behavior"].String();
    if (behavior == "Removed") {
      split.set_drops_gaps(step["invert"].Bool(false));
      split.set_drops_matches(!split.drops_gaps());
    } else if (behavior != "Isolated") {
      step["behavior"].RejectAsUnsupported("Isolated and Removed");
    }
  }

  // Returns the unknown token, if there is one.
  std::optional<int32_t> ReadVocabulary(const Json& model) {
    for (const Json& entry : model["vocab"].Members()) {
      ids_[entry.name()] = ReadTokenId(entry);
      SetToken(ReadTokenId(entry), entry.name());
    }
    if (ids_.empty()) model["vocab"].Reject("and must list the tokens");
    const auto unknown = ids_.find(model["unk_token"].String(""));
    if (!model["unk_token"].present() || unknown == ids_.end()) return std::nullopt;
    return unknown->second;
  }

  // "left right" in older files, and ["left", "right"] in newer ones.
  void ReadMerge(const Json& merge) {
    std::vector<std::string> parts;
    if (merge.is_array()) {
      for (const Json& part : merge.Elements()) parts.push_back(part.String());
    } else if (const std::string text = merge.String(); text.find(' ') != std::string::npos) {
      parts = {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
    }
    if (parts.size() != 2) return merge.Reject("and must be two tokens");
    for (const std::string& token : {parts[0], parts[1], parts[0] + parts[1]}) {
      const auto found = ids_.find(token);
      if (found == ids_.end()) return merge.Reject("which the vocabulary does not have");
      spec_.mutable_byte_pairs()->add_merges(found->second);
    }
  }

  // The stage as the changes have it, or else as the file does.
  Json Stage(const Json& json, std::string_view name) const {
    return changes_.steps && (*changes_.steps)[name].present() ? (*changes_.steps)[name]
                                                               : json[name];
  }

  void AddToken(const TokenizerChanges::Token& given, int32_t id_if_new) {
    if (given.content.empty()) return;
    const auto [place, is_new] = added_.try_emplace(given.content, spec_.added_tokens_size());
    if (!is_new && !given.overrides) return;
    text_model::AddedToken& token =
        is_new ? *spec_.add_added_tokens() : *spec_.mutable_added_tokens(place->second);
    if (is_new) token.set_id(id_if_new);
    token.set_special(given.special);
    token.set_normalized(given.normalized);
    token.set_single_word(given.single_word);
    token.set_strips_left(given.strips_left);
    token.set_strips_right(given.strips_right);
    SetToken(token.id(), given.content);
  }

  void SetToken(int32_t id, std::string_view bytes) {
    while (spec_.tokens_size() <= id) spec_.add_tokens();
    spec_.set_tokens(id, bytes);
  }

  const TokenizerChanges& changes_;
  text_model::Tokenizer spec_;
  absl::flat_hash_map<std::string, int> added_;    // Each added token's place among them.
  absl::flat_hash_map<std::string, int32_t> ids_;  // By spelling in the file.
  bool marks_spaces_ = false;
  bool needs_plain_spaces_ = false;
};

}  // namespace

TokenizerChanges::Token ReadAddedToken(const Json& json, bool is_special) {
  return {.content = json["content"].String(),
          .special = is_special,
          .normalized = json["normalized"].Bool(!is_special),
          .single_word = json["single_word"].Bool(false),
          .strips_left = json["lstrip"].Bool(false),
          .strips_right = json["rstrip"].Bool(false)};
}

absl::StatusOr<text_model::Tokenizer> ImportTokenizer(const Json& json,
                                                      const TokenizerChanges& changes) {
  return Importer(changes).Import(json);
}

}  // namespace berth
