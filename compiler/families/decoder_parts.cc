#include "compiler/families/decoder_parts.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace berth {

DecoderParts::DecoderParts(const Json& config, const DecoderDefaults& defaults)
    : vocabulary_size(ReadCount(config["vocab_size"], kMaxWidth, defaults.vocabulary_size)),
      max_positions(
          ReadCount(config["max_position_embeddings"], INT32_MAX, defaults.max_positions)),
      width(ReadCount(config["hidden_size"], kMaxWidth)),
      depth(ReadCount(config["num_hidden_layers"], kMaxLayers)),
      heads(ReadCount(config["num_attention_heads"], kMaxHeads, defaults.heads)),
      kv_heads(ReadCount(
          config["num_key_value_heads"], kMaxHeads,
          IsNull(config, "num_key_value_heads") ? heads : defaults.kv_heads.value_or(heads))),
      head_width(ReadCount(config["head_dim"], kMaxHeadWidth,
                           defaults.head_width.value_or(width / heads))),
      epsilon(ReadPositive(config["rms_norm_eps"], defaults.epsilon)),
      activation(ReadActivation(config[defaults.activation_key], defaults.activation)),
      ties_head(config["tie_word_embeddings"].Bool(defaults.ties_head)),
      gain_offset(defaults.gain_offset) {
  if (heads % kv_heads != 0)
    config["num_key_value_heads"].Reject("which does not divide num_attention_heads");
  if (head_width % 2 == 0 && head_width > 0 && head_width <= kMaxHeadWidth) return;
  config["head_dim"].Reject(absl::StrCat("which makes heads of ", head_width,
                                         " dimensions. They need an even number up to ",
                                         kMaxHeadWidth, "."));
  head_width = 2;
}

Model DecoderParts::NewModel() const {
  return {.vocabulary_size = vocabulary_size,
          .max_positions = max_positions,
          .width = width,
          .embedding = Slice::Matrix("embed_tokens.weight", vocabulary_size, width),
          .head = Slice::Matrix("lm_head.weight", vocabulary_size, width),
          .ties_head = ties_head,
          .tensor_prefix = "model.",
          .ignored_tensors = {"rotary_emb.inv_freq"}};
}

Slice DecoderParts::Gain(const std::string& name, uint32_t length) const {
  Slice gain = Slice::Vector(name + ".weight", length);
  gain.offset = gain_offset;
  return gain;
}

Value DecoderParts::Norm(Layers& layers, const std::string& name, Value x, float scale) const {
  if (!x) return {};
  Slice gain = Gain(name, layers.shape(x).back());
  gain.scale = scale;
  return layers.RmsNorm({gain}, epsilon, x);
}

Attention DecoderParts::AttentionOf(const std::string& name, bool has_qkv_bias,
                                    bool has_output_bias) const {
  return {.query = LinearOf(name + ".q_proj", heads * head_width, width, has_qkv_bias),
          .key = LinearOf(name + ".k_proj", kv_heads * head_width, width, has_qkv_bias),
          .value = LinearOf(name + ".v_proj", kv_heads * head_width, width, has_qkv_bias),
          .output = LinearOf(name + ".o_proj", width, heads * head_width, has_output_bias),
          .heads = heads,
          .kv_heads = kv_heads,
          .scale = AttentionScale(head_width),
          .epsilon = epsilon};
}

FeedForward DecoderParts::NetworkOf(const std::string& name, uint32_t channels,
                                    bool has_bias) const {
  return {.gate = LinearOf(name + ".gate_proj", channels, width, has_bias),
          .up = LinearOf(name + ".up_proj", channels, width, has_bias),
          .down = LinearOf(name + ".down_proj", width, channels, has_bias),
          .activation = activation};
}

Experts DecoderParts::ExpertsOf(const std::string& name, uint32_t count, uint32_t channels) const {
  Experts experts = {.activation = activation};
  for (uint32_t index = 0; index < count; ++index) {
    const std::string expert = absl::StrCat(name, ".", index, ".");
    experts.gates.push_back(Slice::Matrix(expert + "gate_proj.weight", channels, width));
    experts.ups.push_back(Slice::Matrix(expert + "up_proj.weight", channels, width));
    experts.downs.push_back(Slice::Matrix(expert + "down_proj.weight", width, channels));
  }
  return experts;
}

std::string LayerName(uint32_t index) { return absl::StrCat("layers.", index, "."); }

Affine LinearOf(const std::string& name, uint32_t outputs, uint32_t inputs, bool has_bias) {
  Affine result = Projection(name, outputs, inputs);
  if (!has_bias) result.bias.reset();
  return result;
}

void AddHeadNorms(const DecoderParts& parts, const std::string& name, Attention& attention) {
  attention.query_norm = parts.Gain(name + ".q_norm", parts.head_width);
  attention.key_norm = parts.Gain(name + ".k_norm", parts.head_width);
}

std::vector<size_t> ReadLayerTypes(const Json& list, uint32_t depth,
                                   const std::vector<std::string_view>& known,
                                   const std::function<size_t(uint32_t layer)>& usual) {
  std::vector<size_t> types;
  for (const Json& type : list.Elements()) {
    types.push_back(std::ranges::find(known, type.String()) - known.begin());
    if (types.back() < known.size()) continue;
    type.RejectAsUnsupported(absl::StrJoin(known, ", "));
    types.back() = 0;
  }
  if (list.present() && types.size() < depth)
    list.Reject(absl::StrCat("and must have a type for each of the ", depth, " layers"));
  while (types.size() < depth) types.push_back(usual(types.size()));
  types.resize(depth);
  return types;
}

std::vector<uint32_t> ReadWindows(const Json& config, uint32_t depth, uint32_t default_window,
                                  const std::function<bool(uint32_t layer)>& usually_slides) {
  std::vector<uint32_t> windows;
  for (const size_t slides : ReadLayerTypes(
           config["layer_types"], depth, {"full_attention", "sliding_attention"}, usually_slides)) {
    const std::optional fallback =
        default_window > 0 ? std::optional(default_window) : std::nullopt;
    windows.push_back(slides != 0 ? ReadCount(config["sliding_window"], INT32_MAX, fallback) : 0);
  }
  return windows;
}

Route ChooseExperts(Layers& layers, Value scores, uint32_t count) {
  ShapeLetters chosen;
  chosen.Bind("c", count);
  const Value gates = layers.Op(BERTH_OP_ROUTE, {scores}, {{"renormalize", 1.0}}, chosen);
  return {gates ? layers.Producer(gates)->results[0] : Value{}, gates};
}

Value AtChoices(Layers& layers, Value values, Value choices) {
  if (!values) return {};
  const Shape shape = layers.shape(values);
  std::vector<int32_t> starts(shape[0]);
  for (size_t row = 0; row < starts.size(); ++row)
    starts[row] = static_cast<int32_t>(row * shape[1]);
  const Value ids = layers.Cast(choices, BERTH_TYPE_I32);
  const Value places = layers.Add(ids, layers.Integers({shape[0], 1}, starts));
  return layers.Take(layers.Reshape(values, {SizeOf(shape)}), places, 0);
}

}  // namespace berth
