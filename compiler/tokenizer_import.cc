#include "compiler/tokenizer_import.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/special_tokens.h"
#include "compiler/vocabulary_files.h"
#include "text/tokenizer_json.h"

namespace berth {
namespace {

// The classes of transformers that build their own steps from tokenizer_config.json, and take only
// the vocabulary from tokenizer.json. Any other takes that file as it is.
enum class Class { kOther, kBert, kGpt2, kLlama, kQwen2 };

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

// `config` is tokenizer_config.json, here and below.
Class ClassOf(const Json& config, const Json& model_config) {
  const std::string family = model_config["model_type"].String("");
  // transformers distrusts the class that models of these families name.
  if (family == "qwen2") return Class::kQwen2;
  if (family.starts_with("granite")) return Class::kOther;
  const std::string named =
      config["tokenizer_class"].String(model_config["tokenizer_class"].String(""));
  const std::string_view name = absl::StripSuffix(absl::StripSuffix(named, "Fast"), "Tokenizer");
  const auto is = [&](std::string_view own_name, std::string_view own_family) {
    return named.empty() ? family.starts_with(own_family) : name == own_name;
  };
  if (is("Bert", "bert") || name == "DistilBert" || name == "Electra") return Class::kBert;
  if (is("GPT2", "gpt2")) return Class::kGpt2;
  if (is("Qwen2", "qwen3")) return Class::kQwen2;
  return name == "Llama" ? Class::kLlama : Class::kOther;
}

// Some folders name a class that is for another kind of vocabulary. It would garble every text.
bool Fits(Class kind, const Json& model) {
  if (kind == Class::kBert) return !model["merges"].present();
  return model["merges"].present() && model["byte_fallback"].Bool(false) == (kind == Class::kLlama);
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
    case Class::kQwen2:
      return {{"unk_token", end}, {"eos_token", end}, {"pad_token", end}};
    case Class::kOther:
      break;
  }
  return {};
}

// In the terms of tokenizer.json.
nlohmann::json StepsOf(Class kind, const Json& config, const Json& file) {
  const nlohmann::json byte_level = {{"type", "ByteLevel"}, {"use_regex", kind == Class::kGpt2}};
  if (kind == Class::kBert) {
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
  if (kind == Class::kQwen2) {
    const nlohmann::json words = {
        {"type", "Split"}, {"pattern", {{"Regex", kQwen2Words}}}, {"behavior", "Isolated"}};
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
  if (kind == Class::kBert) {
    BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("vocab.txt"));
    const Json unknown = config["unk_token"];
    const std::string text = (unknown.is_object() ? unknown["content"] : unknown).String("[UNK]");
    if (path) return ReadWordPieceFile(*path, text);
  } else if (kind == Class::kGpt2 || kind == Class::kQwen2) {
    BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("vocab.json"));
    if (path) {
      BERTH_ASSIGN_OR_RETURN(const std::filesystem::path merges, source.Require("merges.txt"));
      return ReadBytePairFiles(*path, merges);
    }
  }
  for (const char* file : {"tokenizer.model", "tekken.json", "vocab.txt", "vocab.json"}) {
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
  if (kind == Class::kBert) {
    set("cls_token", *spec.mutable_prefix());
    set("sep_token", *spec.mutable_suffix());
  } else if (!has_file) {
    if (config["add_bos_token"].Bool(false)) set("bos_token", *spec.mutable_prefix());
    if (config["add_eos_token"].Bool(false)) set("eos_token", *spec.mutable_suffix());
  }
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
  if (kind == Class::kGpt2 || kind == Class::kQwen2)
    changes.adds_prefix_space = config["add_prefix_space"].Bool(false);

  FolderTokenizer result = {.special_tokens = std::move(special.by_role)};
  BERTH_ASSIGN_OR_RETURN(result.spec, ImportTokenizer(*file, changes));
  AddFrame(kind, config, path.has_value(), result);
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
