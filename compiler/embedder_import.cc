#include "compiler/embedder_import.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/status.h"

namespace berth {
namespace {

using Mode = Pooling::Mode;

// The classes of transformers whose head gives neither the next token nor hidden states.
constexpr std::array kOtherHeads = {"ForSequenceClassification",
                                    "ForTokenClassification",
                                    "ForQuestionAnswering",
                                    "ForMultipleChoice",
                                    "RewardModel",
                                    "DoubleHeadsModel"};

struct ModeName {
  std::string_view name;
  std::string_view flag;  // Older files have a flag for each mode.
  Mode mode;
};
constexpr std::array kModes = {ModeName{"mean", "pooling_mode_mean_tokens", Mode::kMean},
                               ModeName{"cls", "pooling_mode_cls_token", Mode::kFirstToken},
                               ModeName{"lasttoken", "pooling_mode_lasttoken", Mode::kLastToken}};

void RefuseOtherHeads(const Json& config) {
  for (const Json& architecture : config["architectures"].Elements()) {
    const auto is_named = [&](const char* head) { return architecture.String().ends_with(head); };
    if (std::ranges::none_of(kOtherHeads, is_named)) continue;
    architecture.RejectAsUnsupported(
        "models that generate or embed text, and classifiers and cross-encoders that are encoders");
  }
}

void RefuseUnless(const Json& setting, std::string_view only) {
  if (setting.String(only) != only) setting.RejectAsUnsupported(only);
}

// Tokenizers without a limit have 1e30.
uint32_t ReadLength(const Json& length, uint32_t fallback) {
  if (!length.present()) return fallback;
  return length.Number() >= INT32_MAX ? 0 : static_cast<uint32_t>(length.Integer(2, INT32_MAX));
}

// config_sentence_transformers.json
void ReadPipeline(const Json& config, Embedder& embedder) {
  RefuseUnless(config["model_type"], "SentenceTransformer");
  embedder.dimensions = config["truncate_dim"].Integer(1, INT32_MAX, 0);
  const Json name = config["default_prompt_name"];
  if (!name.present()) return;
  const std::string key = name.String();
  // These two always exist, and are empty unless they are given.
  if (key != "query" && key != "document" &&
      std::ranges::count(config["prompts"].Members(), key, &Json::name) == 0)
    name.Reject("which is not among the prompts");
  embedder.prompt = config["prompts"][key].String("");
}

// Arguments for transformers, which override what its files say.
void ReadArguments(const Json& arguments, TextSettings& settings) {
  constexpr std::array<std::string_view, 6> kWithoutEffect = {
      "trust_remote_code",   "torch_dtype",  "dtype",
      "attn_implementation", "padding_side", "use_fast"};
  for (const Json& argument : arguments.Members()) {
    if (argument.name() == "model_max_length") {
      settings.max_tokens = ReadLength(argument, settings.max_tokens);
    } else if (std::ranges::count(kWithoutEffect, argument.name()) == 0) {
      argument.RejectAsUnsupported();
    }
  }
}

// What a Transformer module is to compute.
struct TransformerRole {
  std::string_view task;
  std::string_view module_output;
  std::string_view method_output;
};
constexpr TransformerRole kStates = {"feature-extraction", "token_embeddings", "last_hidden_state"};
constexpr TransformerRole kScores = {"sequence-classification", "scores", "logits"};

// sentence_bert_config.json
void ReadTransformer(const Json& config, const TransformerRole& role, TextSettings& settings) {
  settings.max_tokens = ReadLength(config["max_seq_length"], settings.max_tokens);
  settings.lowercases = config["do_lower_case"].Bool(false);
  RefuseUnless(config["transformer_task"], role.task);
  RefuseUnless(config["module_output_name"], role.module_output);
  // With "message", a text goes through the chat template.
  for (const Json& modality : config["modality_config"].Members()) {
    if (modality.name() != "text") modality.RejectAsUnsupported("text");
    RefuseUnless(modality["method"], "forward");
    RefuseUnless(modality["method_output_name"], role.method_output);
  }
  for (const Json& overrides : config["processing_kwargs"].Members()) {
    if (!overrides.Members().empty()) overrides.RejectAsUnsupported();
  }
  if (config["tokenizer_name_or_path"].present())
    config["tokenizer_name_or_path"].RejectAsUnsupported();
  for (const char* key : {"model_args", "model_kwargs", "tokenizer_args", "processor_kwargs",
                          "config_args", "config_kwargs"})
    ReadArguments(config[key], settings);
}

// The places that turn a mode on. The name wins over the flags.
std::vector<Json> ChosenModes(const Json& config) {
  if (const Json named = config["pooling_mode"]; named.present())
    return named.is_array() ? named.Elements() : std::vector{named};
  std::vector<Json> flags = config.Members();
  std::erase_if(flags, [](const Json& flag) {
    return !flag.name().starts_with("pooling_mode_") || !flag.Bool(false);
  });
  return flags;
}

// The Pooling module's config.json
void ReadPooling(const Json& config, bool is_encoder, Embedder& embedder) {
  constexpr std::string_view kSupported =
      "one mode at a time: mean or cls for an encoder, and lasttoken for a decoder";
  const std::vector<Json> chosen = ChosenModes(config);
  if (chosen.size() > 1) chosen[1].RejectAsUnsupported(kSupported);
  const Json setting = chosen.empty() ? config["pooling_mode"] : chosen[0];
  const auto* known = std::ranges::find_if(kModes, [&](const ModeName& next) {
    return setting.name().starts_with("pooling_mode_") ? setting.name() == next.flag
                                                       : setting.String("mean") == next.name;
  });
  if (known == kModes.end() || is_encoder == (known->mode == Mode::kLastToken))
    return setting.RejectAsUnsupported(kSupported);
  embedder.pooling.mode = known->mode;
  if (is_encoder && !embedder.prompt.empty() && !config["include_prompt"].Bool(true))
    config["include_prompt"].RejectAsUnsupported();
}

// The first of the files that sentence-transformers tries.
absl::StatusOr<Json> TransformerSettings(ModelSource& source) {
  for (const char* family :
       {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta"}) {
    const std::string file = absl::StrCat("sentence_", family, "_config.json");
    BERTH_ASSIGN_OR_RETURN(Json settings, source.OptionalJson(file));
    if (!settings.Members().empty()) return settings;
  }
  return source.OptionalJson("sentence_xlnet_config.json");
}

absl::Status ReadModules(ModelSource& source, const Json& modules, bool is_encoder,
                         Embedder& embedder) {
  constexpr std::array<std::string_view, 3> kOrder = {".Transformer", ".Pooling", ".Normalize"};
  const std::vector<Json> list = modules.Elements();
  for (size_t i = 0; i < list.size(); ++i) {
    const std::string type = list[i]["type"].String();
    if (!type.starts_with("sentence_transformers.") || i >= kOrder.size() ||
        !type.ends_with(kOrder[i]))
      list[i]["type"].RejectAsUnsupported("Transformer, then Pooling, and then perhaps Normalize");
  }
  if (list.size() < 2) modules.Reject("and must list a Transformer and a Pooling module");
  BERTH_RETURN_IF_ERROR(modules.status());

  BERTH_ASSIGN_OR_RETURN(const Json transformer, TransformerSettings(source));
  ReadTransformer(transformer, kStates, embedder.text_settings);
  BERTH_RETURN_IF_ERROR(transformer.status());

  BERTH_ASSIGN_OR_RETURN(
      const Json pooling,
      source.RequireJson(list[1]["path"].String() + "/config.json", ModelSource::Place::kTop));
  ReadPooling(pooling, is_encoder, embedder);
  BERTH_RETURN_IF_ERROR(pooling.status());

  embedder.pooling.normalizes = list.size() > 2;
  const std::string folder = list.size() > 2 ? list[2]["path"].String("") : "";
  if (folder.empty()) return modules.status();
  BERTH_ASSIGN_OR_RETURN(const Json normalize,
                         source.OptionalJson(folder + "/config.json", ModelSource::Place::kTop));
  RefuseUnless(normalize["module_input_name"], "sentence_embedding");
  RefuseUnless(normalize["module_output_name"], "sentence_embedding");
  return normalize.status();
}

absl::StatusOr<TextSettings> ReadTokenizerSettings(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const Json config, source.OptionalJson("tokenizer_config.json"));
  const uint32_t length = ReadLength(config["model_max_length"], ReadLength(config["max_len"], 0));
  BERTH_RETURN_IF_ERROR(config.status());
  return TextSettings{.max_tokens = length};
}

// Empty without a modules.json.
absl::StatusOr<std::vector<Json>> ModulesOf(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("modules.json", ModelSource::Place::kTop));
  if (!path) return std::vector<Json>();
  BERTH_ASSIGN_OR_RETURN(const Json modules, Json::Read(*path, Json::Root::kList));
  return modules.Elements();
}

}  // namespace

void Embedder::ApplyTo(text_model::TextModel& text) const {
  text.set_embedding_prompt(prompt);
  text.set_embedding_dimensions(dimensions);
  text_settings.ApplyTo(text);
}

void TextSettings::ApplyTo(text_model::TextModel& text) const {
  if (!lowercases || !text.has_tokenizer()) return;
  auto& steps = *text.mutable_tokenizer()->mutable_normalizations();
  steps.Add(text_model::NORMALIZATION_LOWERCASE);
  std::rotate(steps.begin(), steps.end() - 1, steps.end());
}

absl::StatusOr<std::optional<Embedder>> ImportEmbedder(ModelSource& source, const Json& config,
                                                       const Model& model) {
  const bool is_encoder = model.is_encoder;
  BERTH_ASSIGN_OR_RETURN(const auto modules_path,
                         source.Find("modules.json", ModelSource::Place::kTop));
  if (model.is_classifier()) {
    // With further modules, sentence-transformers embeds with the classifier's body.
    BERTH_ASSIGN_OR_RETURN(const std::vector<Json> modules, ModulesOf(source));
    if (modules.size() < 2) return std::nullopt;
  }
  if (!modules_path) {
    RefuseOtherHeads(config);
    BERTH_RETURN_IF_ERROR(config.status());
    if (!is_encoder) return std::nullopt;
    // Most encoders have the file, and one that is taken for absent changes every result.
    BERTH_RETURN_IF_ERROR(source.CheckConfirmed("modules.json", ModelSource::Place::kTop));
  }

  Embedder embedder;
  BERTH_ASSIGN_OR_RETURN(embedder.text_settings, ReadTokenizerSettings(source));
  if (!modules_path) return embedder;

  BERTH_ASSIGN_OR_RETURN(
      const Json pipeline,
      source.OptionalJson("config_sentence_transformers.json", ModelSource::Place::kTop));
  ReadPipeline(pipeline, embedder);
  BERTH_RETURN_IF_ERROR(pipeline.status());
  BERTH_ASSIGN_OR_RETURN(const Json modules, Json::Read(*modules_path, Json::Root::kList));
  BERTH_RETURN_IF_ERROR(ReadModules(source, modules, is_encoder, embedder));
  return embedder;
}

absl::StatusOr<TextSettings> ImportClassifierSettings(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(TextSettings settings, ReadTokenizerSettings(source));
  BERTH_ASSIGN_OR_RETURN(const std::vector<Json> modules, ModulesOf(source));
  if (modules.empty()) return settings;
  const Json type = modules[0]["type"];
  if (!type.String().starts_with("sentence_transformers.") ||
      !type.String().ends_with(".Transformer"))
    type.RejectAsUnsupported("one Transformer");
  BERTH_RETURN_IF_ERROR(type.status());
  BERTH_ASSIGN_OR_RETURN(const Json transformer, TransformerSettings(source));
  ReadTransformer(transformer, kScores, settings);
  BERTH_RETURN_IF_ERROR(transformer.status());
  return settings;
}

}  // namespace berth
