// DeepSeek V4. Each layer attends to a short window of tokens, and most also to entries that each
// stand for a block of tokens. Where the blocks are short, an indexer selects among them. The
// residual is several streams, which hyper-connections mix around each sublayer.

#include <cmath>
#include <numeric>

#include "compiler/families/deepseek.h"
#include "kernels/shapes.h"

namespace berth {
namespace {

enum LayerType : size_t { kWindowOnly, kSparse, kHeavy };

// From the names in released checkpoints to those of transformers.
constexpr auto kRenames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"^model.", "^"},
    {"^embed.", "^embed_tokens."},
    {"^head.", "^lm_head."},
    {"^hc_head_", "^hc_head.hc_"},
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".attn_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".hc_attn_", ".attn_hc."},
    {".hc_ffn_", ".ffn_hc."},
    {".attn_sink", ".sinks"},
    {".indexer.compressor.", ".compressor.indexer."},
    {"self_attn.indexer.", "self_attn.compressor.indexer."},
    {".indexer.weights_proj.", ".indexer.scorer.weights_proj."},
    {".norm.", ".kv_norm."},
    {".ape", ".position_bias"},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".q_norm.", ".q_a_norm."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".gate.bias", ".gate.e_score_correction_bias"},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
});

std::vector<size_t> ReadTypes(const Json& config, uint32_t depth) {
  // Older configs give each layer's type as the length of its blocks.
  const std::vector<Json> ratios = config["compress_ratios"].Elements();
  if (!ratios.empty() && ratios.size() < depth)
    config["compress_ratios"].Reject("and must have a number for each layer");
  return ReadLayerTypes(
      config["layer_types"], depth,
      {"sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"},
      [&](uint32_t i) {
        if (i >= ratios.size()) return i >= 2 && i % 2 == 1 ? kSparse : kHeavy;
        const int64_t ratio = ratios[i].Integer(0, INT32_MAX);
        if (ratio != 0 && ratio != 4 && ratio != 128) ratios[i].RejectAsUnsupported("0, 4 and 128");
        return ratio == 0 ? kWindowOnly : ratio == 4 ? kSparse : kHeavy;
      });
}

class CompressedAttention {
 public:
  CompressedAttention(const Json& config, const DecoderParts& parts)
      : parts_(parts),
        query_rank_(ReadCount(config["q_lora_rank"], kMaxWidth, 1024)),
        window_(ReadCount(config["sliding_window"], INT32_MAX, 128)),
        output_groups_(ReadCount(config["o_groups"], kMaxHeads, 8)),
        output_rank_(ReadCount(config["o_lora_rank"], kMaxHeadWidth, 1024)),
        index_heads_(ReadCount(config["index_n_heads"], kMaxHeads, 64)),
        index_width_(ReadCount(config["index_head_dim"], kMaxHeadWidth, 128)),
        selected_(ReadCount(config["index_topk"], 1 << 16, 512)) {
    const auto read_length = [&](const char* older, const char* type, uint32_t usual) {
      return ReadCount(config[older].present() ? config[older] : config["compress_rates"][type],
                       1024, usual);
    };
    block_lengths_ = {1, read_length("compress_rate_csa", "compressed_sparse_attention", 4),
                      read_length("compress_rate_hca", "heavily_compressed_attention", 128)};
    if (page_length() > 1024)
      config["compress_rates"].Reject("whose blocks do not fit a page of up to 1024 tokens");
    if (parts.heads % output_groups_ != 0)
      config["o_groups"].Reject("which does not divide num_attention_heads");

    const double share =
        ReadPositive(config["qk_rope_head_dim"], parts.head_width / 8.0) / parts.head_width;
    const Json nested = config["rope_parameters"];
    RopeReading compressed = {.theta_key = "compress_rope_theta", .theta = 160'000, .share = share};
    if (nested["compress"].present()) {
      compressed.dictionary = nested["compress"];
    } else {
      compressed.yarn_magnitude = 1;
    }
    main_rope_ = ReadRope(config, parts.head_width, parts.max_positions,
                          {.dictionary = nested["main"], .share = share});
    compressed_rope_ = ReadRope(config, parts.head_width, parts.max_positions, compressed);
    if (2 * compressed_rope_.frequencies.size() > index_width_)
      config["index_head_dim"].Reject("which is less than the rotary part of a head");
  }

  // A page holds whole blocks.
  uint32_t page_length() const {
    return std::lcm(kPageLength, std::lcm(block_lengths_[kSparse], block_lengths_[kHeavy]));
  }

  Value Run(Layers& layers, const std::string& name, size_t type, Value x) const {
    const uint32_t width = parts_.head_width;
    const Rope& rope = type == kWindowOnly ? main_rope_ : compressed_rope_;
    const Value latent =
        parts_.Norm(layers, name + ".q_a_norm",
                    layers.Linear(LinearOf(name + ".q_a_proj", query_rank_, parts_.width), x));
    Value queries =
        layers.Linear(LinearOf(name + ".q_b_proj", parts_.heads * width, query_rank_), latent);
    queries = layers.RotateHeads(queries, width, Turn(rope, width, layers.Ones(width)));
    Value entries = layers.Linear(LinearOf(name + ".kv_proj", width, parts_.width), x);
    entries = layers.RotateHeads(
        entries, width, Turn(rope, width, layers.Array(parts_.Gain(name + ".kv_norm", width))));
    const Cache recent = layers.NewEntryCache(width, window_);
    Value positions = layers.Store(recent, entries);

    Cache blocks;
    Value selection;
    if (type != kWindowOnly)
      blocks = Compress(layers, name + ".compressor", type, width, x, positions);
    if (type == kSparse) selection = Select(layers, name + ".compressor.indexer", x, latent);
    layers.SetLayer(name);
    ShapeLetters value;
    value.Bind("e", width);
    Value y = layers.Op(BERTH_OP_LATENT_ATTENTION,
                        {queries, positions, recent.table, recent.pages, blocks.table, blocks.pages,
                         selection, layers.Array(Slice::Vector(name + ".sinks", parts_.heads))},
                        {{"scale", AttentionScale(width)},
                         {"window", static_cast<double>(recent.window)},
                         {"block_length", static_cast<double>(blocks.block_length)}},
                        value);
    // The values were keys, and so were rotated.
    HeadChange back = Turn(rope, width, {});
    back.is_inverse = true;
    return Project(layers, name, layers.RotateHeads(y, width, back));
  }

 private:
  // The last elements of a head are rotated, in neighbouring pairs.
  HeadChange Turn(const Rope& rope, uint32_t width, Value norm) const {
    return {.norm = norm,
            .epsilon = parts_.epsilon,
            .rope = &rope,
            .first = width - 2 * static_cast<uint32_t>(rope.frequencies.size()),
            .is_adjacent = true};
  }

  // Stores an entry at the end of each block. `positions` is as Layers::Store() takes and gives it.
  Cache Compress(Layers& layers, const std::string& name, size_t type, uint32_t width, Value x,
                 Value& positions) const {
    const uint32_t length = block_lengths_[type];
    const uint32_t channels = type == kSparse ? 2 * width : width;
    const Value values = layers.Linear(LinearOf(name + ".kv_proj", channels, parts_.width), x);
    const Value scores = layers.Linear(LinearOf(name + ".gate_proj", channels, parts_.width), x);
    layers.SetLayer(name);
    const Value pooled = layers.Scan(
        BERTH_OP_POOL_BLOCKS, values, {3, channels},
        {scores, layers.Array(Slice::Matrix(name + ".position_bias", length, channels))},
        {{"overlap", type == kSparse ? 1.0 : 0.0}});
    // An entry has the position of its block's first token.
    HeadChange change =
        Turn(compressed_rope_, width, layers.Array(parts_.Gain(name + ".kv_norm", width)));
    change.lag = length - 1;
    const Cache cache = layers.NewEntryCache(width, /*window=*/0, length);
    positions = layers.Store(cache, layers.RotateHeads(pooled, width, change), positions);
    return cache;
  }

  Value Select(Layers& layers, const std::string& name, Value x, Value latent) const {
    Value positions;
    const Cache keys = Compress(layers, name, kSparse, index_width_, x, positions);
    Value queries = layers.Linear(
        LinearOf(name + ".q_b_proj", index_heads_ * index_width_, query_rank_), latent);
    queries = layers.RotateHeads(queries, index_width_, Turn(compressed_rope_, index_width_, {}));
    // The scores' constant factors would not change their order.
    const Value weights =
        layers.Project(LinearOf(name + ".scorer.weights_proj", index_heads_, parts_.width), x);
    ShapeLetters count;
    count.Bind("c", selected_);
    return layers.Op(BERTH_OP_SELECT_ENTRIES, {queries, positions, keys.table, keys.pages, weights},
                     {{"block_length", static_cast<double>(keys.block_length)}}, count);
  }

  // Each group of heads has a projection of its own, and then all share one.
  Value Project(Layers& layers, const std::string& name, Value y) const {
    const uint32_t inputs = parts_.heads / output_groups_ * parts_.head_width;
    const uint32_t outputs = output_groups_ * output_rank_;
    const int64_t rows = layers.rows();
    std::vector<Slice> matrices;
    for (uint32_t first = 0; first < outputs; first += output_rank_)
      matrices.push_back(
          Slice::Matrix(name + ".o_a_proj.weight", outputs, inputs).Rows(first, output_rank_));
    y = layers.GroupedLinear(std::move(matrices),
                             layers.Reshape(y, {rows, output_groups_, inputs}));
    return layers.Linear(LinearOf(name + ".o_b_proj", parts_.width, outputs),
                         layers.Reshape(y, {rows, outputs}));
  }

  DecoderParts parts_;
  uint32_t query_rank_;
  uint32_t window_;
  uint32_t output_groups_;
  uint32_t output_rank_;
  uint32_t index_heads_;
  uint32_t index_width_;
  uint32_t selected_;
  std::array<uint32_t, 3> block_lengths_;  // By LayerType.
  Rope main_rope_;
  Rope compressed_rope_;
};

// The streams are [rows, count, width].
class HyperConnections {
 public:
  HyperConnections(const Json& config, const DecoderParts& parts)
      : parts_(parts),
        count_(ReadCount(config["hc_mult"], kMaxSinkhornSize, 4)),
        rounds_(ReadCount(config["hc_sinkhorn_iters"], kMaxSinkhornRounds, 20)),
        epsilon_(ReadPositive(config["hc_eps"], 1e-6)) {}

  Value Begin(Layers& layers, Value x) const {
    const int64_t rows = layers.rows();
    return layers.Broadcast(layers.Reshape(x, {rows, 1, parts_.width}),
                            {rows, count_, parts_.width});
  }

  // Runs a sublayer on a mix of the streams, and adds its result to another mix.
  Value Around(Layers& layers, const std::string& name, Value streams,
               absl::FunctionRef<Value(Value)> sublayer) const {
    const int64_t rows = layers.rows();
    const Value logits = Logits(layers, name, streams, {count_, count_, count_ * count_});
    const Value y = sublayer(Collapse(layers, streams, layers.Narrow(logits, 1, 0, count_)));
    layers.SetLayer(name.substr(0, name.size() - 1));
    const Value shares = layers.Times(
        layers.Apply(BERTH_FUNCTION_SIGMOID, layers.Narrow(logits, 1, count_, count_)), 2);
    const Value square =
        layers.Reshape(layers.Narrow(logits, 1, int64_t{2} * count_, int64_t{count_} * count_),
                       {rows, count_, count_});
    const Value mixing =
        layers.Op(BERTH_OP_SINKHORN, {square}, {{"epsilon", epsilon_}, {"rounds", rounds_ - 1.0}});
    const Value kept =
        layers.Op(BERTH_OP_BATCH_MATMUL, {layers.Transpose(mixing, {0, 2, 1}), streams});
    const Value by_stream = layers.Reshape(shares, {rows, count_, 1});
    return layers.Add(kept, layers.Multiply(by_stream, layers.Reshape(y, {rows, 1, parts_.width})));
  }

  Value End(Layers& layers, Value streams) const {
    return Collapse(layers, streams, Logits(layers, "hc_head.hc_", streams, {count_}));
  }

 private:
  // Each of the `runs` of logits has a scale of its own.
  Value Logits(Layers& layers, const std::string& name, Value streams,
               const std::vector<uint32_t>& runs) const {
    std::vector<int32_t> scale_ids;
    for (int32_t id = 0; const uint32_t length : runs)
      scale_ids.insert(scale_ids.end(), length, id++);
    const auto outputs = static_cast<uint32_t>(scale_ids.size());
    const uint32_t all = count_ * parts_.width;
    const Slice weight = Slice::Matrix(name + "fn", outputs, all);
    layers.NameAfter(weight);
    const Value flat = layers.Reshape(streams, {layers.rows(), all});
    const Value sums = layers.Project(
        {weight},
        layers.Op(BERTH_OP_RMS_NORM, {flat, layers.Ones(all)}, {{"epsilon", parts_.epsilon}}));
    const Value ids = layers.Integers({outputs}, scale_ids);
    const Value scaled = layers.Multiply(
        sums, layers.Take(layers.Array(Slice::Vector(name + "scale", runs.size())), ids, 0));
    return layers.Add(scaled, layers.Array(Slice::Vector(name + "base", outputs)));
  }

  Value Collapse(Layers& layers, Value streams, Value logits) const {
    const Value shares = layers.Apply(BERTH_FUNCTION_SIGMOID, logits);
    return layers.Op(BERTH_OP_MIX, {streams, layers.Add(shares, layers.Scalar(epsilon_))});
  }

  DecoderParts parts_;
  uint32_t count_;
  uint32_t rounds_;
  double epsilon_;
};

}  // namespace

Model DescribeDeepseekV4(const Json& config) {
  const DecoderParts parts(config, {.max_positions = 1 << 20, .kv_heads = 1, .head_width = 512});
  if (parts.activation != BERTH_ACTIVATION_SILU) config["hidden_act"].RejectAsUnsupported("silu");
  if (parts.kv_heads != 1) config["num_key_value_heads"].RejectAsUnsupported("1");
  const std::string scoring = config["scoring_func"].String("sqrtsoftplus");
  if (scoring != "sqrtsoftplus" && scoring != "sigmoid")
    config["scoring_func"].RejectAsUnsupported("sqrtsoftplus and sigmoid");
  const std::vector<size_t> types = ReadTypes(config, parts.depth);
  const int64_t hash_layers = config["num_hash_layers"].Integer(0, INT32_MAX, 3);
  const std::vector<size_t> hashes =
      ReadLayerTypes(config["mlp_layer_types"], parts.depth, {"moe", "hash_moe"},
                     [&](uint32_t i) { return i < hash_layers; });
  const CompressedAttention attention(config, parts);
  const HyperConnections streams(config, parts);
  DeepseekExperts experts(config, /*default_chosen=*/6, /*default_scale=*/1.5);
  if (experts.shared_channels != experts.channels)
    config["n_shared_experts"].RejectAsUnsupported("1");
  experts.takes_root_of_softplus = scoring == "sqrtsoftplus";
  experts.has_shared_bias = config["mlp_bias"].Bool(false);
  experts.clamp.limit = ReadPositive(config["swiglu_limit"], 10);

  Model model = parts.NewModel();
  model.page_length = attention.page_length();
  model.renames.assign(kRenames.begin(), kRenames.end());
  model.ignored_tensors.emplace_back("mtp.");  // It drafts further tokens.
  for (uint32_t i = 0; i < parts.depth; ++i) {
    if (hashes[i] != 0)
      model.ignored_tensors.push_back(LayerName(i) + "mlp.gate.e_score_correction_bias");
  }
  model.hidden_states = [=](Layers& layers) {
    Value x = streams.Begin(layers, layers.EmbedTokens());
    for (uint32_t i = 0; i < parts.depth; ++i) {
      const std::string layer = LayerName(i);
      x = streams.Around(layers, layer + "attn_hc.", x, [&](Value mix) {
        return attention.Run(layers, layer + "self_attn", types[i],
                             parts.Norm(layers, layer + "input_layernorm", mix));
      });
      x = streams.Around(layers, layer + "ffn_hc.", x, [&](Value mix) {
        return experts.Run(layers, parts, layer + "mlp",
                           parts.Norm(layers, layer + "post_attention_layernorm", mix),
                           /*residual=*/{}, /*by_token=*/hashes[i] != 0);
      });
    }
    return parts.Norm(layers, "norm", streams.End(layers, x));
  };
  return model;
}

}  // namespace berth
