#include "compiler/tokenizer_import.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/special_tokens.h"
#include "compiler/vocabulary_files.h"
#include "text/post_processors.h"
#include "text/spellings.h"
#include "text/tokenizer_json.h"

namespace berth {
namespace {

// The classes of transformers that build their own steps from tokenizer_config.json, and take only
// the vocabulary from tokenizer.json. Any other takes that file as it is.
enum class Class {
  kOther,
  kBert,
  kGemma,
  kGpt2,
  kLlama,
  kMpnet,
  kQwen2,
  kQwen35,
  kRoberta,
  kXlmRoberta
};

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

// `config` is tokenizer_config.json, here and below.
Class ClassOf(const Json& config, const Json& model_config) {
  const std::string family = model_config["model_type"].String("");
  // transformers distrusts the class that models of these families name.
  if (family == "qwen2") return Class::kQwen2;
  if (family.starts_with("granite") || family.starts_with("deepseek") || family == "phi3" ||
      family == "mistral")
    return Class::kOther;
  const std::string named =
      config["tokenizer_class"].String(model_config["tokenizer_class"].String(""));
  const std::string_view name = absl::StripSuffix(absl::StripSuffix(named, "Fast"), "Tokenizer");
  const auto is = [&](std::string_view own_name, std::string_view own_family) {
    return named.empty() ? family.starts_with(own_family) : name == own_name;
  };
  if (is("Bert", "bert") || is("DistilBert", "distilbert") || name == "Electra")
    return Class::kBert;
  if (is("MPNet", "mpnet")) return Class::kMpnet;
  if (is("Roberta", "roberta")) return Class::kRoberta;
  if (is("XLMRoberta", "xlm-roberta")) return Class::kXlmRoberta;
  if (is("GPT2", "gpt2")) return Class::kGpt2;
  if (is("Gemma", "gemma3")) return Class::kGemma;
  if (is("Qwen3_5", "qwen3_5")) return Class::kQwen35;
  if (is("Qwen2", "qwen3")) return Class::kQwen2;
  return name == "Llama" ? Class::kLlama : Class::kOther;
}

bool HasWordPieces(Class kind) { return kind == Class::kBert || kind == Class::kMpnet; }

bool IsByteLevel(Class kind) {
  return kind == Class::kGpt2 || kind == Class::kQwen2 || kind == Class::kQwen35 ||
         kind == Class::kRoberta;
}

// Some folders name a class that is for another kind of vocabulary. It would garble every text.
bool Fits(Class kind, const Json& model) {
  if (HasWordPieces(kind)) return !model["merges"].present() && model["vocab"].is_object();
  if (kind == Class::kXlmRoberta) return model["vocab"].is_array();
  return model["merges"].present() &&
         model["byte_fallback"].Bool(false) == (kind == Class::kLlama || kind == Class::kGemma);
}

std::map<std::string, std::string> DefaultTokens(Class kind) {
  const std::string end = "<|endoftext|>";
  switch (kind) {
    case Class::kBert:
      return {{"unk_token", "[UNK]"},
              {"sep_token", "[SEP]"},
              {"pad_token", "[PAD]"},
              {"cls_token", "[CLS]"},
              {"mask_token", "[MASK]"}};
    case Class::kGpt2:
      return {{"unk_token", end}, {"bos_token", end}, {"eos_token", end}};
    case Class::kLlama:
      return {{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}};
    case Class::kGemma:
      return {{"unk_token", "<unk>"},
              {"bos_token", "<bos>"},
              {"eos_token", "<eos>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case Class::kQwen2:
    case Class::kQwen35:
      return {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}};
    case Class::kMpnet:
    case Class::kRoberta:
    case Class::kXlmRoberta:
      return {{"bos_token", "<s>"},
              {"eos_token", "</s>"},
              {"cls_token", "<s>"},
              {"sep_token", "</s>"},
              {"unk_token", kind == Class::kMpnet ? "[UNK]" : "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case Class::kOther:
      break;
  }
  return {};
}

// Of the file's normalizers, XLM-RoBERTa's class keeps this one alone.
nlohmann::json CharacterMapOf(const Json& file) {
  std::vector<Json> steps = file["normalizer"]["normalizers"].Elements();
  steps.push_back(file["normalizer"]);
  for (const Json& step : steps) {
    if (step["type"].String("") != "Precompiled") continue;
    return {{"type", "Precompiled"},
            {"precompiled_charsmap", step["precompiled_charsmap"].String("")}};
  }
  return {{"type", "Sequence"}};
}

// In the terms of tokenizer.json.
nlohmann::json StepsOf(Class kind, const Json& config, const Json& file) {
  const bool is_qwen = kind == Class::kQwen2 || kind == Class::kQwen35;
  const nlohmann::json byte_level = {{"type", "ByteLevel"}, {"use_regex", !is_qwen}};
  if (kind == Class::kRoberta)
    return {{"normalizer", {{"type", "Sequence"}}}, {"pre_tokenizer", byte_level}};
  if (kind == Class::kXlmRoberta) {
    const nlohmann::json words = {{"type", "WhitespaceSplit"}};
    const nlohmann::json spaces = {{"type", "Metaspace"},
                                   {"replacement", "\u2581"},
                                   {"add_prefix_space", config["add_prefix_space"].Bool(true)}};
    return {{"normalizer", CharacterMapOf(file)},
            {"pre_tokenizer",
             {{"type", "Sequence"}, {"pretokenizers", nlohmann::json::array({words, spaces})}}}};
  }
  if (HasWordPieces(kind)) {
    const bool lowercases = config["do_lower_case"].Bool(true);
    return {{"normalizer",
             {{"type", "BertNormalizer"},
              {"lowercase", lowercases},
              {"strip_accents", config["strip_accents"].Bool(lowercases)},
              {"handle_chinese_chars", config["tokenize_chinese_chars"].Bool(true)}}},
            {"pre_tokenizer", {{"type", "BertPreTokenizer"}}}};
  }
  if (kind == Class::kLlama) {
    const char* scheme = !config["add_prefix_space"].Bool(true) ? "never"
                         : config["legacy"].Bool(false)         ? "always"
                                                                : "first";
    return {{"normalizer", {{"type", "Sequence"}}},
            {"pre_tokenizer",
             {{"type", "Metaspace"},
              {"replacement", "\u2581"},
              {"prepend_scheme", scheme},
              {"split", false}}}};
  }
  if (kind == Class::kGemma) {
    return {{"normalizer",
             {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", "\u2581"}}},
            {"pre_tokenizer", {{"type", "Sequence"}}}};
  }
  if (is_qwen) {
    const nlohmann::json words = {
        {"type", "Split"},
        {"pattern", {{"Regex", kind == Class::kQwen2 ? kQwen2Words : kQwen35Pattern}}},
        {"behavior", "Isolated"}};
    return {
        {"normalizer", {{"type", "NFC"}}},
        {"pre_tokenizer",
         {{"type", "Sequence"}, {"pretokenizers", nlohmann::json::array({words, byte_level})}}}};
  }
  // Many models name GPT-2's class and were trained with splits of their own. Those are kept.
  if (kind == Class::kGpt2 && !file["pre_tokenizer"].present())
    return {{"pre_tokenizer", byte_level}};
  return nlohmann::json::object();
}

// Null if the folder has no such files.
absl::StatusOr<std::optional<Json>> ReadOlderFiles(ModelSource& source, Class kind,
                                                   const Json& config) {
  if (HasWordPieces(kind)) {
    BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("vocab.txt"));
    const Json unknown = config["unk_token"];
    const std::string text = (unknown.is_object() ? unknown["content"] : unknown).String("[UNK]");
    if (path) return ReadWordPieceFile(*path, text);
  } else if (IsByteLevel(kind)) {
    BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("vocab.json"));
    if (path) {
      BERTH_ASSIGN_OR_RETURN(const std::filesystem::path merges, source.Require("merges.txt"));
      return ReadBytePairFiles(*path, merges);
    }
  }
  for (const char* file :
       {"tokenizer.model", "sentencepiece.bpe.model", "tekken.json", "vocab.txt", "vocab.json"}) {
    BERTH_ASSIGN_OR_RETURN(const bool exists, source.Has(file));
    if (!exists) continue;
    source.Warn(absl::StrCat("Berth does not read the tokenizer in ", file, " of ",
                             Quoted(source.name()),
                             ", so the model will take token ids only. Load the tokenizer with "
                             "transformers and save it, which writes tokenizer.json."));
    break;
  }
  return std::nullopt;
}

// The tokens around a plain prompt. tokenizer.json, if there is one, overrules the flags.
void AddFrame(Class kind, const Json& config, bool has_file, FolderTokenizer& result) {
  text_model::Tokenizer& spec = result.spec;
  const auto set = [&](const char* role, auto& side) {
    const auto content = result.special_tokens.find(role);
    if (content == result.special_tokens.end()) return;
    for (const text_model::AddedToken& token : spec.added_tokens()) {
      if (spec.tokens(token.id()) != content->second) continue;
      side.Clear();
      side.Add(token.id());
    }
  };
  if (HasWordPieces(kind) || kind == Class::kRoberta || kind == Class::kXlmRoberta) {
    set(kind == Class::kXlmRoberta ? "bos_token" : "cls_token", *spec.mutable_prefix());
    set(kind == Class::kXlmRoberta ? "eos_token" : "sep_token", *spec.mutable_suffix());
    SetPairTemplate(kind == Class::kBert ? PairStyle::kBert : PairStyle::kRoberta, spec);
  } else if (!has_file) {
    if (config["add_bos_token"].Bool(false)) set("bos_token", *spec.mutable_prefix());
    if (config["add_eos_token"].Bool(false)) set("eos_token", *spec.mutable_suffix());
  }
}

// Whether transformers passes the types of a pair's tokens to the model.
bool GivesTokenTypes(Class kind, const Json& config) {
  const Json names = config["model_input_names"];
  if (!names.present())
    return kind == Class::kBert && !config["tokenizer_class"].String("").starts_with("DistilBert");
  return std::ranges::any_of(names.Elements(),
                             [](const Json& name) { return name.String() == "token_type_ids"; });
}

void ReadOtherSettings(const Json& config, const Json& file, text_model::Tokenizer& spec) {
  for (const char* key : {"split_special_tokens", "fix_mistral_regex"}) {
    if (config[key].Bool(false)) config[key].RejectAsUnsupported();
  }
  if (!config["fast_tokenizer_files"].Elements().empty())
    config["fast_tokenizer_files"].RejectAsUnsupported();
  const bool file_says_left = file["truncation"]["direction"].String("") == "Left";
  const std::string side = config["truncation_side"].String(file_says_left ? "left" : "right");
  if (side != "left" && side != "right")
    config["truncation_side"].Reject("and must be left or right");
  spec.set_truncates_left(side == "left");
}

void WarnOfOtherIds(ModelSource& source, const SpecialTokens& special,
                    const text_model::Tokenizer& spec) {
  for (const auto& [id, content] : special.by_stated_id) {
    if (id >= 0 && id < spec.tokens_size() && spec.tokens(static_cast<int>(id)) == content)
      continue;
    return source.Warn(absl::StrCat(Quoted(source.name()), " lists the added token ",
                                    Quoted(content), " with the id ", id,
                                    ", which does not follow from its vocabulary. Berth numbers "
                                    "added tokens as transformers does, in order."));
  }
}

}  // namespace

absl::StatusOr<std::optional<FolderTokenizer>> ImportFolderTokenizer(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const Json model_config, source.OptionalJson("config.json"));
  BERTH_ASSIGN_OR_RETURN(const Json config, source.OptionalJson("tokenizer_config.json"));
  Class kind = ClassOf(config, model_config);
  BERTH_RETURN_IF_ERROR(model_config.status());
  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("tokenizer.json"));
  std::optional<Json> file;
  if (path) {
    BERTH_ASSIGN_OR_RETURN(file, Json::Read(*path));
  } else {
    BERTH_ASSIGN_OR_RETURN(file, ReadOlderFiles(source, kind, config));
  }
  if (!file) return std::nullopt;
  if (!Fits(kind, (*file)["model"])) kind = Class::kOther;

  BERTH_ASSIGN_OR_RETURN(SpecialTokens special,
                         SpecialTokens::Read(source, config, DefaultTokens(kind)));
  TokenizerChanges changes = {.tokens = std::move(special.tokens)};
  BERTH_ASSIGN_OR_RETURN(changes.steps, Json::Parse(StepsOf(kind, config, *file).dump(),
                                                    "the steps of the tokenizer's class"));
  if (IsByteLevel(kind)) changes.adds_prefix_space = config["add_prefix_space"].Bool(false);

  FolderTokenizer result = {.special_tokens = std::move(special.by_role)};
  BERTH_ASSIGN_OR_RETURN(result.spec, ImportTokenizer(*file, changes));
  AddFrame(kind, config, path.has_value(), result);
  if (result.spec.has_pair() && !GivesTokenTypes(kind, config))
    result.spec.mutable_pair()->clear_second_type();
  ReadOtherSettings(config, *file, result.spec);
  BERTH_RETURN_IF_ERROR(file->status());
  BERTH_RETURN_IF_ERROR(config.status());
  WarnOfOtherIds(source, special, result.spec);
  if (config["auto_map"].present()) {
    source.Warn(
        Quoted(source.name()) + " names code of its own under auto_map in " +
        "tokenizer_config.json. Berth never runs a model's code, and reads only its files.");
  }
  return result;
}

absl::Status FindTokenizerFiles(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("tokenizer.json"));
  for (const char* file : {"vocab.txt", "vocab.json", "merges.txt"}) {
    if (!path) BERTH_RETURN_IF_ERROR(source.Find(file).status());
  }
  BERTH_ASSIGN_OR_RETURN(const Json config, source.OptionalJson("tokenizer_config.json"));
  if (config["added_tokens_decoder"].present()) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(source.Find("special_tokens_map.json").status());
  return source.Find("added_tokens.json").status();
}

}  // namespace berth
