#include "compiler/gguf_import.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "abi/berth_driver.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/families/config.h"
#include "compiler/families/families.h"

namespace berth {
namespace {

using Names = std::pair<std::string_view, std::string_view>;

// Values of the key pooling_type.
constexpr int64_t kNoPooling = 0;
constexpr int64_t kLastTokenPooling = 3;

constexpr std::array<Names, 5> kArchitectures = {{{"gpt2", "gpt2"},
                                                  {"llama", "llama"},
                                                  {"qwen2", "qwen2"},
                                                  {"qwen3", "qwen3"},
                                                  {"qwen3moe", "qwen3_moe"}}};

// GGUF's name of a tensor, and that of transformers. * is the number of an expert.
constexpr std::array<Names, 18> kLlamaTensors = {{{"token_embd", "embed_tokens"},
                                                  {"output_norm", "norm"},
                                                  {"output", "lm_head"},
                                                  {"attn_norm", "input_layernorm"},
                                                  {"attn_q", "self_attn.q_proj"},
                                                  {"attn_k", "self_attn.k_proj"},
                                                  {"attn_v", "self_attn.v_proj"},
                                                  {"attn_output", "self_attn.o_proj"},
                                                  {"attn_q_norm", "self_attn.q_norm"},
                                                  {"attn_k_norm", "self_attn.k_norm"},
                                                  {"ffn_norm", "post_attention_layernorm"},
                                                  {"ffn_gate", "mlp.gate_proj"},
                                                  {"ffn_up", "mlp.up_proj"},
                                                  {"ffn_down", "mlp.down_proj"},
                                                  {"ffn_gate_inp", "mlp.gate"},
                                                  {"ffn_gate_exps", "mlp.experts.*.gate_proj"},
                                                  {"ffn_up_exps", "mlp.experts.*.up_proj"},
                                                  {"ffn_down_exps", "mlp.experts.*.down_proj"}}};
constexpr std::array<Names, 10> kGpt2Tensors = {{{"token_embd", "wte"},
                                                 {"position_embd", "wpe"},
                                                 {"output_norm", "ln_f"},
                                                 {"output", "lm_head"},
                                                 {"attn_norm", "ln_1"},
                                                 {"attn_qkv", "attn.c_attn"},
                                                 {"attn_output", "attn.c_proj"},
                                                 {"ffn_norm", "ln_2"},
                                                 {"ffn_up", "mlp.c_fc"},
                                                 {"ffn_down", "mlp.c_proj"}}};

absl::Status CheckKind(const Gguf& gguf) {
  if (const Json type = gguf.settings["general.type"]; type.String("model") != "model")
    type.RejectAsUnsupported("whole models");
  const std::string architecture = gguf.settings["general.architecture"].String("");
  BERTH_RETURN_IF_ERROR(gguf.settings.status());
  if (std::ranges::count(kArchitectures, architecture, &Names::first) > 0) return absl::OkStatus();
  return Unimplemented(gguf.name, " has the architecture ", Quoted(architecture),
                       ", which Berth does not implement. From GGUF, it has gpt2, llama, qwen2, "
                       "qwen3 and qwen3moe.");
}

template <typename T>
std::span<const T> ListOf(const std::map<std::string, std::vector<T>>& lists,
                          const std::string& name) {
  const auto found = lists.find("tokenizer.ggml." + name);
  return found != lists.end() ? std::span(found->second) : std::span<const T>();
}

class Importer {
 public:
  Importer(const Gguf& gguf, Checkpoint tensors)
      : gguf_(gguf),
        architecture_(gguf.settings["general.architecture"].String("")),
        tensors_(std::move(tensors)) {}

  // Needs only the header.
  absl::StatusOr<Model> Describe() const {
    const auto embedding = tensors_.find("token_embd.weight");
    nlohmann::json config = architecture_ == "gpt2" ? Gpt2Config() : LlamaConfig();
    config["model_type"] = std::ranges::find(kArchitectures, architecture_, &Names::first)->second;
    config["vocab_size"] = embedding != tensors_.end() ? embedding->second.shape[0] : 1;
    config["tie_word_embeddings"] = !tensors_.contains("output.weight");
    const int64_t pooling = Key("pooling_type").Integer(-1, UINT32_MAX, kNoPooling);
    if (pooling != kNoPooling && pooling != kLastTokenPooling)
      Key("pooling_type").RejectAsUnsupported("0 for none, and 3 for the last token");
    BERTH_RETURN_IF_ERROR(gguf_.settings.status());
    BERTH_ASSIGN_OR_RETURN(const Json parsed,
                           Json::Parse(config.dump(), "the settings of " + gguf_.name));
    BERTH_ASSIGN_OR_RETURN(Model model, DescribeModel(parsed));
    // llama.cpp's server normalizes embeddings.
    if (pooling == kLastTokenPooling)
      SetPooling({.mode = Pooling::Mode::kLastToken, .normalizes = true}, model);
    return model;
  }

  absl::StatusOr<ImportedGguf> Import() && {
    if (!tensors_.contains("token_embd.weight"))
      return Invalid(gguf_.name, " has no tensor token_embd.weight, and so is no whole model");
    ImportedGguf result;
    BERTH_ASSIGN_OR_RETURN(result.model, Describe());
    Model& model = result.model;
    model.transposes_nothing = true;
    if (auto factors = tensors_.extract("rope_freqs.weight"))
      BERTH_RETURN_IF_ERROR(SlowDown(factors.mapped(), model));
    for (const auto& [name, tensor] : tensors_) Rename(tensor, model, result.checkpoint);
    return result;
  }

 private:
  Json Key(std::string_view name) const {
    return gguf_.settings[absl::StrCat(architecture_, ".", name)];
  }
  int64_t Count(std::string_view name, std::optional<int64_t> fallback = {}) const {
    return Key(name).Integer(1, INT32_MAX, fallback);
  }

  nlohmann::json Gpt2Config() const {
    return {{"n_positions", Count("context_length")},
            {"n_embd", Count("embedding_length")},
            {"n_inner", Count("feed_forward_length")},
            {"n_head", Count("attention.head_count")},
            {"n_layer", Count("block_count")},
            {"layer_norm_epsilon", Key("attention.layer_norm_epsilon").Number()}};
  }

  nlohmann::json LlamaConfig() const {
    const int64_t width = Count("embedding_length");
    const int64_t heads = Count("attention.head_count");
    const int64_t head_width = Count("attention.key_length", width / heads);
    for (const char* name : {"attention.value_length", "rope.dimension_count"}) {
      if (Count(name, head_width) != head_width) Key(name).RejectAsUnsupported("that of the keys");
    }
    if (Key("attention.sliding_window").Integer(0, INT32_MAX, 0) > 0)
      Key("attention.sliding_window").RejectAsUnsupported();
    if (!Key("attention.causal").Bool(true)) Key("attention.causal").RejectAsUnsupported();
    const bool has_experts = architecture_ == "qwen3moe";
    nlohmann::json config = {
        {"max_position_embeddings", Count("context_length")},
        {"hidden_size", width},
        {"intermediate_size",
         Count("feed_forward_length", has_experts ? std::optional(1) : std::nullopt)},
        {"num_hidden_layers", Count("block_count")},
        {"num_attention_heads", heads},
        {"num_key_value_heads", Count("attention.head_count_kv", heads)},
        {"head_dim", head_width},
        {"rms_norm_eps", Key("attention.layer_norm_rms_epsilon").Number()},
        {"rope_parameters", RopeConfig()},
        {"attention_bias", tensors_.contains("blk.0.attn_output.bias")},
        {"mlp_bias", tensors_.contains("blk.0.ffn_up.bias")}};
    if (has_experts) {
      config.update({{"num_experts", Count("expert_count")},
                     {"num_experts_per_tok", Count("expert_used_count")},
                     {"moe_intermediate_size", Count("expert_feed_forward_length")},
                     {"norm_topk_prob", true}});
    } else if (Key("expert_count").Integer(0, INT32_MAX, 0) > 0) {
      Key("expert_count").RejectAsUnsupported("experts in qwen3moe");
    }
    return config;
  }

  nlohmann::json RopeConfig() const {
    nlohmann::json rope = {{"rope_theta", Key("rope.freq_base").Number(10'000)}};
    const double factor = Key("rope.scaling.factor").Number(Key("rope.scale_linear").Number(0));
    const std::string type = Key("rope.scaling.type").String("linear");
    if (type != "none" && type != "linear" && type != "yarn")
      Key("rope.scaling.type").RejectAsUnsupported("none, linear and yarn");
    for (const char* name : {"rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor",
                             "rope.scaling.yarn_ext_factor", "rope.scaling.yarn_log_multiplier"}) {
      if (Key(name).Number(1) != 1) Key(name).RejectAsUnsupported();
    }
    if (type == "none" || factor == 0) return rope;
    rope.update({{"rope_type", type}, {"factor", factor}});
    if (type != "yarn") return rope;
    rope.update({{"original_max_position_embeddings",
                  Count("rope.scaling.original_context_length", Count("context_length"))},
                 {"beta_fast", Key("rope.scaling.yarn_beta_fast").Number(32)},
                 {"beta_slow", Key("rope.scaling.yarn_beta_slow").Number(1)}});
    return rope;
  }

  // Llama 3's scaling comes as a factor for each frequency.
  absl::Status SlowDown(const StoredTensor& tensor, Model& model) const {
    if (!model.rope || tensor.type != BERTH_TYPE_F32 ||
        tensor.shape != std::vector<uint64_t>{model.rope->frequencies.size()})
      return Invalid(gguf_.name, ": rope_freqs.weight is not an F32 for each frequency");
    std::vector<float> factors(tensor.shape[0]);
    BERTH_RETURN_IF_ERROR(tensor.ReadRows(0, AsMutableBytes(factors)));
    for (size_t i = 0; i < factors.size(); ++i) model.rope->frequencies[i] /= factors[i];
    return absl::OkStatus();
  }

  // A tensor that is not known keeps its name, and is refused as unused.
  void Rename(StoredTensor tensor, const Model& model, Checkpoint& checkpoint) const {
    const std::vector<std::string> words = absl::StrSplit(tensor.name, '.');
    const bool is_in_layer = words.size() == 4 && words[0] == "blk";
    const std::span<const Names> table =
        architecture_ == "gpt2" ? std::span<const Names>(kGpt2Tensors) : kLlamaTensors;
    const auto known = std::ranges::find(table, is_in_layer ? words[2] : words[0], &Names::first);
    if (known == table.end() || (!is_in_layer && words.size() != 2)) {
      checkpoint["gguf." + tensor.name] = tensor;
      return;
    }
    const std::string layer =
        is_in_layer ? absl::StrCat(architecture_ == "gpt2" ? "h." : "layers.", words[1], ".") : "";
    const std::string name = absl::StrCat(layer, known->second, ".", words.back());
    // This architecture's files are for a rotation of neighbouring pairs.
    if (architecture_ == "llama" && (known->first == "attn_q" || known->first == "attn_k"))
      tensor.interleaved_rows = 2 * model.rope->frequencies.size();
    const size_t star = name.find('*');
    if (star == std::string::npos || tensor.shape.size() != 3 || tensor.shape[0] > kMaxExperts) {
      checkpoint[name] = tensor;
      return;
    }
    const uint64_t count = tensor.shape[0];
    tensor.shape.erase(tensor.shape.begin());
    for (uint64_t i = 0; i < count; ++i) {
      checkpoint[std::string(name).replace(star, 1, absl::StrCat(i))] = tensor;
      if (tensor.type != 0) tensor.offset += tensor.shape[0] * tensor.row_bytes();
    }
  }

  const Gguf& gguf_;
  std::string architecture_;
  Checkpoint tensors_;
};

// All that can be refused from the header of a file, or of its first part.
absl::Status CheckHeader(const Gguf& gguf) {
  BERTH_RETURN_IF_ERROR(CheckKind(gguf));
  BERTH_RETURN_IF_ERROR(Importer(gguf, gguf.tensors).Describe().status());
  for (const auto& [name, tensor] : gguf.tensors) {
    if (tensor.type == 0) return UnreadableType(gguf.name, tensor);
  }
  const std::string kind = gguf.settings["tokenizer.ggml.model"].String("none");
  if (kind == "none" || kind == "no_vocab") return gguf.settings.status();
  return ImportTokenizer(gguf.settings, VocabularyOf(gguf)).status();
}

}  // namespace

GgufVocabulary VocabularyOf(const Gguf& gguf) {
  return {ListOf(gguf.texts, "tokens"), ListOf(gguf.texts, "merges"),
          ListOf(gguf.numbers, "scores"), ListOf(gguf.numbers, "token_type")};
}

absl::StatusOr<ImportedGguf> ImportGguf(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<Gguf> preview, source.PreviewGguf());
  if (preview) BERTH_RETURN_IF_ERROR(CheckHeader(*preview));
  BERTH_ASSIGN_OR_RETURN(const Gguf* gguf, source.ReadGguf());
  BERTH_RETURN_IF_ERROR(CheckKind(*gguf));
  BERTH_ASSIGN_OR_RETURN(Checkpoint tensors, source.GgufTensors());
  return Importer(*gguf, std::move(tensors)).Import();
}

}  // namespace berth
