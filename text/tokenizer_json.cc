#include "text/tokenizer_json.h"

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr int64_t kMaxTokenId = (1 << 22) - 1;

// How ByteLevel cuts text into words.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// PCRE2's \s also matches U+180E, unlike that of the engine behind `tokenizers`.
std::string ToPcre(std::string_view pattern) {
  return absl::StrReplaceAll(
      pattern, {{R"(\\)", R"(\\)"}, {R"(\s)", R"(\p{WSpace})"}, {R"(\S)", R"(\P{WSpace})"}});
}

// A byte-level vocabulary spells each printable byte as the character of that
// number, and the others as the characters from U+0100 on. Null for other text.
std::optional<std::string> BytesSpelledBy(std::string_view spelling) {
  static constexpr auto kBytes = [] {
    std::array<int, 0x144> bytes{};
    for (int byte = 0, stand_in = 0x100; byte < 0x100; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[byte] = printable ? byte : -1;
      if (!printable) bytes[stand_in++] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Character character = FirstCharacter(spelling);
    if (character.code_point >= kBytes.size() || kBytes[character.code_point] < 0) return {};
    bytes.push_back(static_cast<char>(kBytes[character.code_point]));
    spelling.remove_prefix(character.length);
  }
  return bytes;
}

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
  absl::StatusOr<text_model::Tokenizer> Import(const Json& json) && {
    const Json model = json["model"];
    // The oldest files name no type.
    const std::string type = model["type"].String(model["merges"].present() ? "BPE" : "WordPiece");
    if (type == "BPE") {
      ReadBytePairs(json);
    } else if (type == "WordPiece") {
      ReadWordPieces(json);
    } else {
      model["type"].RejectAsUnsupported("byte-level BPE and WordPiece");
    }
    for (const Json& step : StepsOf(json["normalizer"], "normalizers")) ReadNormalizer(step);
    for (const Json& step : StepsOf(json["post_processor"], "processors")) ReadPostProcessor(step);
    for (const Json& token : json["added_tokens"].Elements()) ReadAddedToken(token);
    BERTH_RETURN_IF_ERROR(json.status());
    return std::move(spec_);
  }

 private:
  void ReadBytePairs(const Json& json) {
    const Json model = json["model"];
    ReadSettings(model);
    ReadPreTokenizers(json["pre_tokenizer"]);
    for (const Json& step : StepsOf(json["decoder"], "decoders")) {
      if (step["type"].String() != "ByteLevel") step["type"].RejectAsUnsupported("ByteLevel");
    }
    text_model::BytePairs& pairs = *spec_.mutable_byte_pairs();
    pairs.mutable_byte_tokens()->Resize(256, -1);
    if (const std::optional<int32_t> unknown = ReadVocabulary(model))
      pairs.set_unknown_token(*unknown);
    for (int32_t id = 0; id < spec_.tokens_size(); ++id) {
      const std::optional<std::string> bytes = BytesSpelledBy(spec_.tokens(id));
      if (bytes) SetToken(id, *bytes);
      if (bytes && bytes->size() == 1) pairs.set_byte_tokens(static_cast<uint8_t>((*bytes)[0]), id);
    }
    for (const Json& merge : model["merges"].Elements()) ReadMerge(merge);
  }

  void ReadWordPieces(const Json& json) {
    const Json model = json["model"];
    if (const Json type = json["pre_tokenizer"]["type"]; type.String("") != "BertPreTokenizer") {
      type.RejectAsUnsupported("BertPreTokenizer for WordPiece");
    }
    text_model::Split& spaces = *spec_.add_splits();
    spaces.set_pattern(ToPcre(R"(\s+)"));
    spaces.set_drops_matches(true);
    spec_.add_splits()->set_pattern(
        R"([!-/:-@\[-`{-~\p{P}])");  // Punctuation, with ASCII's symbols.
    text_model::WordPieces& pieces = *spec_.mutable_word_pieces();
    pieces.set_continuation_prefix(model["continuing_subword_prefix"].String("##"));
    pieces.set_max_word_length(model["max_input_chars_per_word"].Integer(1, 1000, 100));
    const std::optional<int32_t> unknown = ReadVocabulary(model);
    if (!unknown) model["unk_token"].Reject("which the vocabulary does not have");
    pieces.set_unknown_token(unknown.value_or(0));
  }

  void ReadSettings(const Json& model) {
    if (!model["merges"].is_array()) model["merges"].Reject("and must be a list");
    if (model["dropout"].Number(0) != 0) model["dropout"].RejectAsUnsupported();
    if (model["byte_fallback"].Bool(false)) {
      model["byte_fallback"].RejectAsUnsupported("byte-level BPE");
    }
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
    } else if (type == "Lowercase") {
      spec_.add_normalizations(NORMALIZATION_LOWERCASE);
    } else if (type.starts_with("NF") &&
               text_model::Normalization_Parse("NORMALIZATION_" + type, &form)) {
      spec_.add_normalizations(form);
    } else {
      step["type"].RejectAsUnsupported("NFC, NFD, NFKC, NFKD, Lowercase and BertNormalizer");
    }
  }

  void ReadPreTokenizers(const Json& stage) {
    const std::vector<Json> steps = StepsOf(stage, "pretokenizers");
    if (steps.empty()) stage.RejectAsUnsupported("byte-level BPE");
    for (const Json& step : steps) {
      const std::string type = step["type"].String();
      text_model::Split& split = *spec_.add_splits();
      const bool last = &step == &steps.back();
      if (last && type == "ByteLevel") {
        split.set_adds_prefix_space(step["add_prefix_space"].Bool(true));
        if (step["use_regex"].Bool(true)) split.set_pattern(ToPcre(kByteLevelPattern));
      } else if (!last && type == "Digits") {
        split.set_pattern(step["individual_digits"].Bool(false) ? R"(\p{N})" : R"(\p{N}+)");
      } else if (!last && type == "Split") {
        ReadSplit(step, split);
      } else {
        step["type"].RejectAsUnsupported("Split and Digits, followed by one ByteLevel");
      }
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

  void ReadPostProcessor(const Json& step) {
    const std::string type = step["type"].String();
    if (type == "ByteLevel") return;  // It changes offsets only.
    if (type == "BertProcessing") {
      // Each is a token's text and then its id.
      for (const Json& part : step["cls"].Elements()) {
        if (!part.is_string()) spec_.add_prefix(Id(part));
      }
      for (const Json& part : step["sep"].Elements()) {
        if (!part.is_string()) spec_.add_suffix(Id(part));
      }
      return;
    }
    if (type != "TemplateProcessing") {
      return step["type"].RejectAsUnsupported("ByteLevel, BertProcessing and TemplateProcessing");
    }
    auto* side = spec_.mutable_prefix();
    for (const Json& piece : step["single"].Elements()) {
      if (piece["Sequence"].present()) {
        side = spec_.mutable_suffix();
        continue;
      }
      const Json ids = step["special_tokens"][piece["SpecialToken"]["id"].String()]["ids"];
      for (const Json& id : ids.Elements()) side->Add(Id(id));
    }
  }

  // Returns the unknown token, if there is one.
  std::optional<int32_t> ReadVocabulary(const Json& model) {
    for (const Json& entry : model["vocab"].Members()) {
      ids_[entry.name()] = Id(entry);
      SetToken(Id(entry), entry.name());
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

  void ReadAddedToken(const Json& json) {
    text_model::AddedToken& token = *spec_.add_added_tokens();
    token.set_id(Id(json["id"]));
    token.set_special(json["special"].Bool(false));
    token.set_normalized(json["normalized"].Bool(!token.special()));
    token.set_single_word(json["single_word"].Bool(false));
    token.set_strips_left(json["lstrip"].Bool(false));
    token.set_strips_right(json["rstrip"].Bool(false));
    SetToken(token.id(), json["content"].String());
  }

  static int32_t Id(const Json& json) { return static_cast<int32_t>(json.Integer(0, kMaxTokenId)); }

  void SetToken(int32_t id, std::string_view bytes) {
    while (spec_.tokens_size() <= id) spec_.add_tokens();
    spec_.set_tokens(id, bytes);
  }

  text_model::Tokenizer spec_;
  absl::flat_hash_map<std::string, int32_t> ids_;  // By spelling in the file.
};

}  // namespace

absl::StatusOr<text_model::Tokenizer> ImportTokenizer(const Json& json) {
  return Importer().Import(json);
}

}  // namespace berth
