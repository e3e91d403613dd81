// DeepSeek V3: latent attention, and experts that are chosen by group.

#include "compiler/families/deepseek.h"

namespace berth {
namespace {

// Gives the experts outside the best groups a score that loses. A group counts its two best.
Value KeepBestGroups(Layers& layers, const DeepseekExperts& experts, Value scores) {
  if (experts.chosen_groups == experts.groups || !scores) return scores;
  const Shape shape = layers.shape(scores);
  const Value grouped =
      layers.Reshape(scores, {shape[0], experts.groups, experts.count / experts.groups});
  const Value merits =
      layers.Reduce(BERTH_REDUCTION_SUM, layers.TopK(grouped, 2, 2, false).first, 2);
  const Value bar = layers.Narrow(layers.TopK(merits, 1, experts.chosen_groups, false).first, 1,
                                  experts.chosen_groups - 1, 1);
  const Value loses = layers.Apply(BERTH_FUNCTION_LESS, merits, bar);
  return layers.Reshape(layers.Apply(BERTH_FUNCTION_SELECT, loses, layers.Scalar(-1e30), grouped),
                        shape);
}

// In its absorbed form. The cache has one row for each token: the latent, and then the rotary part
// of the key. The halves of kv_b_proj are applied to the queries and to the results instead.
class LatentAttention {
 public:
  LatentAttention(const Json& config, const DecoderParts& parts)
      : parts_(parts),
        query_rank_(
            IsNull(config, "q_lora_rank") ? 0 : ReadCount(config["q_lora_rank"], kMaxWidth, 1536)),
        rank_(ReadCount(config["kv_lora_rank"], kMaxHeadWidth, 512)),
        plain_(ReadCount(config["qk_nope_head_dim"], kMaxHeadWidth, 128)),
        rotary_(ReadCount(config["qk_rope_head_dim"], kMaxHeadWidth, 64)),
        value_width_(ReadCount(config["v_head_dim"], kMaxHeadWidth, 128)),
        has_bias_(config["attention_bias"].Bool(false)),
        is_adjacent_(config["rope_interleave"].Bool(true)),
        is_split_(config["gguf_splits_kv_b"].Bool(false)),
        rope_(ReadRope(config, rotary_, parts.max_positions)) {
    parts_.epsilon = 1e-6;  // Its own two norms do not take the config's.
    if (rotary_ % 2 != 0) config["qk_rope_head_dim"].Reject("and must be even");
  }

  Value Run(Layers& layers, const std::string& name, Value x) const {
    const uint32_t head_width = plain_ + rotary_;
    Value queries = x;
    if (query_rank_ > 0) {
      queries =
          layers.Linear(LinearOf(name + ".q_a_proj", query_rank_, parts_.width, has_bias_), x);
      queries = parts_.Norm(layers, name + ".q_a_layernorm", queries);
    }
    queries = layers.Linear(
        LinearOf(name + (query_rank_ > 0 ? ".q_b_proj" : ".q_proj"), parts_.heads * head_width,
                 query_rank_ > 0 ? query_rank_ : parts_.width),
        queries);
    queries = layers.RotateHeads(queries, head_width,
                                 {.rope = &rope_, .first = plain_, .is_adjacent = is_adjacent_});
    const Value absorbed =
        layers.GroupedLinear(KeyMatrices(name), layers.Narrow(queries, 2, 0, plain_));
    queries = layers.Join(std::array{absorbed, layers.Narrow(queries, 2, plain_, rotary_)}, 2);

    const Value both = layers.Linear(
        LinearOf(name + ".kv_a_proj_with_mqa", rank_ + rotary_, parts_.width, has_bias_), x);
    const Value latent =
        parts_.Norm(layers, name + ".kv_a_layernorm", layers.Narrow(both, 1, 0, rank_));
    layers.SetLayer(name);
    const Value turned = layers.RotateHeads(layers.Narrow(both, 1, rank_, rotary_), rotary_,
                                            {.rope = &rope_, .is_adjacent = is_adjacent_});
    const Cache cache = layers.NewEntryCache(rank_ + rotary_, /*window=*/0);
    const Value positions = layers.Store(cache, layers.Op(BERTH_OP_CONCAT, {latent, turned}));

    ShapeLetters value;
    value.Bind("e", rank_);
    Value y = layers.Op(BERTH_OP_LATENT_ATTENTION, {queries, positions, cache.table, cache.pages},
                        {{"scale", AttentionScale(head_width) * rope_.score_scale}}, value);
    y = layers.GroupedLinear(ValueMatrices(name), y);
    const uint32_t values = parts_.heads * value_width_;
    return layers.Linear(LinearOf(name + ".o_proj", parts_.width, values, has_bias_),
                         layers.Reshape(y, {layers.rows(), values}));
  }

 private:
  // For each head, from the plain part of its query to the latent.
  std::vector<Slice> KeyMatrices(const std::string& name) const {
    std::vector<Slice> matrices;
    const uint32_t step = plain_ + value_width_;
    for (uint32_t head = 0; head < parts_.heads; ++head) {
      matrices.push_back(
          is_split_ ? Slice::Matrix(name + ".k_b_proj.weight", parts_.heads * rank_, plain_)
                          .Rows(head * rank_, rank_)
                    : Slice::Matrix(name + ".kv_b_proj.weight", rank_, parts_.heads * step,
                                    Slice::Storage::kTransposed)
                          .Columns(head * step, plain_));
    }
    return matrices;
  }

  // For each head, from the latent to its value.
  std::vector<Slice> ValueMatrices(const std::string& name) const {
    const uint32_t keys = is_split_ ? 0 : plain_;
    const uint32_t step = keys + value_width_;
    const Slice all = Slice::Matrix(name + (is_split_ ? ".v_b_proj.weight" : ".kv_b_proj.weight"),
                                    parts_.heads * step, rank_);
    std::vector<Slice> matrices;
    matrices.reserve(parts_.heads);
    for (uint32_t head = 0; head < parts_.heads; ++head)
      matrices.push_back(all.Rows(head * step + keys, value_width_));
    return matrices;
  }

  DecoderParts parts_;
  uint32_t query_rank_;  // 0 if the queries have one projection.
  uint32_t rank_;
  uint32_t plain_;  // These two are the parts of a query.
  uint32_t rotary_;
  uint32_t value_width_;
  bool has_bias_;
  bool is_adjacent_;
  bool is_split_;  // Newer GGUF files have the halves of kv_b_proj apart, as they are used.
  Rope rope_;
};

}  // namespace

DeepseekExperts::DeepseekExperts(const Json& config, uint32_t default_chosen, double default_scale)
    : count(ReadCount(config["n_routed_experts"], kMaxExperts, 256)),
      chosen(ReadCount(config["num_experts_per_tok"], count, std::min(count, default_chosen))),
      channels(ReadCount(config["moe_intermediate_size"], kMaxWidth / 16, 2048)),
      shared_channels(channels * ReadCount(config["n_shared_experts"], 16, 1)),
      scale(ReadPositive(config["routed_scaling_factor"], default_scale)) {}

Value DeepseekExperts::Run(Layers& layers, const DecoderParts& parts, const std::string& name,
                           Value x, Value residual, bool by_token) const {
  Value scores = layers.Project(LinearOf(name + ".gate", count, parts.width), x);
  scores = takes_root_of_softplus
               ? layers.Apply(BERTH_FUNCTION_SQRT, layers.Apply(BERTH_FUNCTION_SOFTPLUS, scores))
               : layers.Apply(BERTH_FUNCTION_SIGMOID, scores);
  Route route;
  if (by_token) {
    route.choices = layers.LookUp(
        layers.token_ids(), Slice::Matrix(name + ".gate.tid2eid", parts.vocabulary_size, chosen));
    route.gates = AtChoices(layers, scores, route.choices);
  } else {
    const Value biased = layers.Add(
        scores, layers.Array(Slice::Vector(name + ".gate.e_score_correction_bias", count)));
    route = ChooseExperts(layers, KeepBestGroups(layers, *this, biased), chosen);
    // The gates of `route` add nothing, unless they are NaNs. A score that is not finite must show.
    const Value flaws = layers.Times(route.gates, 0);
    route.gates = layers.Add(flaws, AtChoices(layers, scores, route.choices));
  }
  if (renormalizes) {
    const Value total = layers.Reduce(BERTH_REDUCTION_SUM, route.gates, 1);
    route.gates = layers.Divide(route.gates, layers.Add(total, layers.Scalar(1e-20)));
  }
  route.gates = layers.Times(route.gates, scale);

  FeedForward shared = parts.NetworkOf(name + ".shared_experts", shared_channels, has_shared_bias);
  Experts routed = parts.ExpertsOf(name + ".experts", count, channels);
  shared.clamp = routed.clamp = clamp;
  routed.route = route;
  Value sum = layers.Run(shared, x);
  if (residual) sum = layers.Add(residual, sum);
  return layers.Add(sum, layers.Run(routed, x));
}

Model DescribeDeepseekV3(const Json& config) {
  const DecoderParts parts(config, {.max_positions = 4096, .head_width = 64});
  if (config["scoring_func"].String("sigmoid") != "sigmoid")
    config["scoring_func"].RejectAsUnsupported("sigmoid");
  if (config["moe_layer_freq"].Integer(0, INT32_MAX, 1) != 1)
    config["moe_layer_freq"].RejectAsUnsupported("1");
  const LatentAttention attention(config, parts);
  DeepseekExperts experts(config, /*default_chosen=*/8, /*default_scale=*/2.5);
  experts.groups = ReadCount(config["n_group"], kMaxExperts, 8);
  experts.chosen_groups =
      ReadCount(config["topk_group"], experts.groups, std::min(experts.groups, 4U));
  experts.renormalizes = config["norm_topk_prob"].Bool(true);
  if (experts.count % experts.groups != 0 ||
      experts.count / experts.groups * experts.chosen_groups < experts.chosen)
    config["n_group"].Reject(
        "which must divide the experts into groups that hold enough to choose");
  const int64_t dense_layers = config["first_k_dense_replace"].Integer(0, INT32_MAX, 3);
  const uint32_t channels = ReadCount(config["intermediate_size"], kMaxWidth);

  Model model = parts.NewModel();
  // Those after the last layer draft further tokens.
  for (int64_t i = config["num_nextn_predict_layers"].Integer(0, kMaxLayers, 1); i-- > 0;)
    model.ignored_tensors.push_back(LayerName(parts.depth + i));
  model.hidden_states = [=](Layers& layers) {
    Value x = layers.EmbedTokens();
    for (uint32_t i = 0; i < parts.depth; ++i) {
      const std::string layer = LayerName(i);
      x = layers.Add(x, attention.Run(layers, layer + "self_attn",
                                      parts.Norm(layers, layer + "input_layernorm", x)));
      const Value normed = parts.Norm(layers, layer + "post_attention_layernorm", x);
      x = i < dense_layers
              ? layers.Add(x, layers.Run(parts.NetworkOf(layer + "mlp", channels), normed))
              : experts.Run(layers, parts, layer + "mlp", normed, x);
    }
    return parts.Norm(layers, "norm", x);
  };
  return model;
}

}  // namespace berth
