// RoBERTa, XLM-RoBERTa and MPNet: BERT with positions that skip padding. MPNet has no token types,
// and adds a learned bias for each distance to the attention scores.

#include <algorithm>
#include <cmath>

#include "compiler/families/bert.h"

namespace berth {
namespace {

// transformers uses these two whatever the config says.
constexpr uint32_t kMpnetPadding = 1;
constexpr uint32_t kMpnetBuckets = 32;

// A padding token has the position `padding`, and the others count up from the next.
Value EmbedPositions(Layers& layers, const Slice& table, uint32_t padding) {
  const int64_t tokens = layers.program().tokens;
  layers.SetLayer("embeddings.position_ids");
  const Value is_padding = layers.Apply(BERTH_FUNCTION_EQUAL, layers.token_ids(),
                                        layers.Scalar(padding, BERTH_TYPE_I32));
  const Value counts =
      layers.Apply(BERTH_FUNCTION_SELECT, is_padding, layers.Scalar(0), layers.Scalar(1));
  // Running sums, as a product with a triangle of ones.
  std::vector<float> steps(2 * tokens - 1);
  std::fill(steps.begin() + tokens - 1, steps.end(), 1);
  const Value triangle =
      layers.View(layers.Reals({2 * tokens - 1}, steps), {tokens, tokens}, {-1, 1}, tokens - 1);
  const Value sums = layers.Op(BERTH_OP_BATCH_MATMUL, {counts, triangle});
  const Value ids = layers.Add(layers.Multiply(sums, counts), layers.Scalar(padding));
  return layers.LookUp(layers.Cast(ids, BERTH_TYPE_I32), table);
}

// Half of the buckets are for keys after the query. In each half, the first half has one distance
// each, and the rest are spread logarithmically up to a distance of 128.
int32_t BucketOf(int64_t key_less_query) {
  constexpr int32_t kHalf = kMpnetBuckets / 2;
  constexpr int32_t kExact = kHalf / 2;
  auto bucket = static_cast<int32_t>(std::abs(key_less_query));
  if (bucket >= kExact) {
    // In f32, as in transformers: some distances lie on an edge between two buckets.
    const float share = std::log(static_cast<float>(bucket) / kExact) / std::log(128.0F / kExact);
    bucket = std::min(kExact + static_cast<int32_t>(share * kExact), kHalf - 1);
  }
  return bucket + (key_less_query > 0 ? kHalf : 0);
}

Value DistanceBias(Layers& layers, const Slice& table) {
  const int64_t tokens = layers.program().tokens;
  const int64_t heads = table.columns;
  std::vector<int32_t> buckets;
  for (int64_t distance = 1 - tokens; distance < tokens; ++distance)
    buckets.push_back(BucketOf(distance));
  const Value by_distance = layers.LookUp(layers.Integers({2 * tokens - 1}, buckets), table);
  return layers.View(by_distance, {heads, tokens, tokens}, {1, -heads, heads},
                     (tokens - 1) * heads);
}

// Returns the table of positions.
Slice Adapt(const Json& config, std::string prefix, uint32_t padding, Model& model) {
  const uint32_t width = model.width;
  Slice positions =
      Slice::Matrix("embeddings.position_embeddings.weight", model.max_positions, width);
  if (model.max_positions <= padding + 1)
    config["max_position_embeddings"].Reject("which leaves no position after that of the padding");
  model.max_positions -= padding + 1;
  model.tensor_prefix = std::move(prefix);
  model.ignored_tensors.emplace_back("lm_head.");
  model.classify = [width](Layers& layers, Value x) {
    x = layers.Apply(BERTH_FUNCTION_TANH,
                     layers.Project(Projection("classifier.dense", width, width), x));
    return layers.Project(Projection("classifier.out_proj", layers.model().labels, width), x);
  };
  return positions;
}

}  // namespace

Model DescribeRoberta(const Json& config) {
  const bool is_multilingual = config["model_type"].String() == "xlm-roberta";
  Model model = ReadBertSizes(config, is_multilingual ? 30522 : 50265);
  const EncoderLayers stack = ReadBertLayers(config, model.width);
  const auto padding = static_cast<uint32_t>(config["pad_token_id"].Integer(0, kMaxWidth, 1));
  const Slice positions = Adapt(config, "roberta.", padding, model);
  const Slice types = TokenTypesOf(model);
  model.hidden_states = [=](Layers& layers) {
    Value x = layers.EmbedTokens();
    x = layers.Add(x, layers.EmbedTokenTypes(types));
    return stack.Run(layers, layers.Add(x, EmbedPositions(layers, positions, padding)));
  };
  return model;
}

Model DescribeMpnet(const Json& config) {
  Model model = ReadBertSizes(config, 30527);
  model.token_types = 2;
  EncoderLayers stack = ReadBertLayers(config, model.width);
  stack.names = {"attention.attn.q", "attention.attn.k",    "attention.attn.v",
                 "attention.attn.o", "attention.LayerNorm", "intermediate.dense",
                 "output.dense",     "output.LayerNorm"};
  const Slice positions = Adapt(config, "mpnet.", kMpnetPadding, model);
  const Json buckets = config["relative_attention_num_buckets"];
  if (ReadCount(buckets, kMaxWidth, kMpnetBuckets) != kMpnetBuckets)
    buckets.RejectAsUnsupported("32");
  const Slice biases =
      Slice::Matrix("encoder.relative_attention_bias.weight", kMpnetBuckets, stack.heads);
  model.hidden_states = [=](Layers& layers) {
    const Value bias = DistanceBias(layers, biases);
    const Value tokens = layers.EmbedTokens();
    return stack.Run(layers, layers.Add(tokens, EmbedPositions(layers, positions, kMpnetPadding)),
                     bias);
  };
  return model;
}

}  // namespace berth
