#include <algorithm>

#include "base/bytes.h"
#include "compiler/graph/rewriter.h"
#include "compiler/onnx/passes/passes.h"
#include "compiler/onnx/passes/patterns.h"

namespace berth::onnx_import {
namespace {

// An op that can take over what follows it. The numbers are positions of operands, or 0.
struct Host {
  uint32_t op;
  size_t weight;
  size_t bias;
  size_t residual;
};

constexpr std::array kHosts = {
    Host{BERTH_OP_CONVOLUTION, BERTH_CONVOLUTION_WEIGHT, BERTH_CONVOLUTION_BIAS,
         BERTH_CONVOLUTION_RESIDUAL},
    Host{BERTH_OP_MATMUL, BERTH_MATMUL_WEIGHT, BERTH_MATMUL_BIAS, BERTH_MATMUL_RESIDUAL},
    Host{BERTH_OP_LAYER_NORM, BERTH_NORM_WEIGHT, BERTH_NORM_BIAS, 0},
    Host{BERTH_OP_RMS_NORM, BERTH_NORM_WEIGHT, BERTH_NORM_BIAS, 0},
    Host{BERTH_OP_EMBED, 0, 0, BERTH_EMBED_ADDEND},
};

// A function, and the same as a matmul's activation.
using Activation = std::pair<uint32_t, uint32_t>;
constexpr std::array kActivations = {
    Activation{BERTH_FUNCTION_RELU, BERTH_ACTIVATION_RELU},
    Activation{BERTH_FUNCTION_SILU, BERTH_ACTIVATION_SILU},
    Activation{BERTH_FUNCTION_GELU_ERF, BERTH_ACTIVATION_GELU_ERF},
    Activation{BERTH_FUNCTION_GELU_TANH, BERTH_ACTIVATION_GELU_TANH},
};

// Tries to merge an `elementwise` into `node`, whose result nothing else reads.
class Fusion {
 public:
  Fusion(Rewriter& builder, const Host& host, Node node)
      : builder_(builder), host_(host), node_(std::move(node)) {
    node_.inputs.resize(std::max({node_.inputs.size(), host.bias + 1, host.residual + 1}));
  }

  // `other` is the second operand of `next`, if it has one. Returns the new result, or none.
  Value Absorb(const Node& next, Value other) {
    const bool is_linear = !has_function() && !has_residual();
    bool is_merged = false;
    if (!other) {
      is_merged = MergeFunction(next);
    } else if (const Value vector = is_linear ? ByChannel(next, other) : Value{}) {
      is_merged = MergeVector(next, vector);
    } else if (next.applies(BERTH_FUNCTION_ADD)) {
      is_merged = MergeResidual(other);
    }
    return is_merged ? builder_.Reshape(builder_.Reemit(node_), builder_.shape(next.result()))
                     : Value{};
  }

 private:
  bool has_function() const { return node_.integer("function") + node_.integer("activation") != 0; }
  bool has_residual() const { return host_.residual != 0 && node_.input(host_.residual); }
  int64_t channels() const { return builder_.shape(node_.result()).back(); }

  // `value` as a vector, if it is a constant that varies only with the channel.
  Value ByChannel(const Node& next, Value value) {
    const int64_t size = builder_.size(value);
    if (host_.bias == 0 || !builder_.IsStatic(value)) return {};
    if (size > 1 && (size != channels() || builder_.shape(value).back() != size ||
                     builder_.shape(next.result()).back() != size))
      return {};
    return builder_.Broadcast(builder_.Reshape(value, {size}), {channels()});
  }

  bool MergeVector(const Node& next, Value vector) {
    Value& bias = node_.inputs[host_.bias];
    if (next.applies(BERTH_FUNCTION_ADD)) {
      bias = bias ? builder_.Add(bias, vector) : vector;
      return true;
    }
    if (!next.applies(BERTH_FUNCTION_MULTIPLY)) return false;
    if (bias) bias = builder_.Multiply(bias, vector);
    const bool has_scales = builder_.type(node_.input(host_.weight)) == BERTH_TYPE_I8;
    Value& scaled = node_.inputs[has_scales ? size_t{BERTH_CONVOLUTION_SCALES} : host_.weight];
    scaled = builder_.Multiply(
        scaled, builder_.rank(scaled) == 1 ? vector : builder_.Reshape(vector, {channels(), 1}));
    return true;
  }

  // A matmul adds its residual after its activation, and a convolution before its function.
  bool MergeResidual(Value other) {
    if (host_.residual == 0 || has_residual() || builder_.IsStatic(other) ||
        builder_.size(other) != builder_.size(node_.result()) ||
        (node_.op == BERTH_OP_CONVOLUTION && has_function()))
      return false;
    node_.inputs[host_.residual] = builder_.Reshape(other, builder_.shape(node_.result()));
    return true;
  }

  bool MergeFunction(const Node& next) {
    if (node_.op == BERTH_OP_CONVOLUTION && !has_function()) {
      for (const char* name : {"function", "alpha", "beta"})
        node_.attributes[name] = next.number(name);
      return true;
    }
    const auto* activation =
        std::ranges::find(kActivations, next.integer("function"), &Activation::first);
    if (node_.op != BERTH_OP_MATMUL || has_function() || has_residual() ||
        activation == kActivations.end())
      return false;
    node_.attributes["activation"] = static_cast<double>(activation->second);
    return true;
  }

  Rewriter& builder_;
  const Host& host_;
  Node node_;
};

// An i8 convolution rounds its input itself, so it can read what a `quantize` to the same steps
// does.
Value SkipQuantize(Rewriter& builder, Node node) {
  const Value grid = node.input(BERTH_CONVOLUTION_QUANTIZATION);
  const std::optional<Node> quantize =
      AppliedBy(builder, BeforeReshape(builder, node.input(1)), BERTH_FUNCTION_QUANTIZE);
  if (!builder.IsStatic(grid) || !quantize) return {};
  const absl::StatusOr<std::string> bytes = builder.Evaluate(grid);
  if (!bytes.ok()) return {};
  const std::span own = ViewAs<float>(AsBytes(*bytes));
  if (own[0] != quantize->number("alpha") || own[1] != -quantize->number("beta")) return {};
  node.inputs[1] = builder.Reshape(quantize->input(1), builder.shape(node.input(1)));
  return builder.Reemit(std::move(node));
}

Value Fuse(Rewriter& builder, const Node& node) {
  if (node.op == BERTH_OP_CONVOLUTION) return SkipQuantize(builder, node);
  if (node.op != BERTH_OP_ELEMENTWISE || node.input(BERTH_ELEMENTWISE_C)) return {};
  for (size_t i = 1; i <= 2 && node.input(i); ++i) {
    const Node* reshape = builder.SoleProducer(node.input(i), kReshape);
    const Value x = reshape != nullptr ? reshape->input(1) : node.input(i);
    if (builder.size(x) != builder.size(node.result())) continue;
    for (const Host& host : kHosts) {
      const Node* producer = builder.SoleProducer(x, host.op);
      if (producer == nullptr) continue;
      if (const Value fused = Fusion(builder, host, *producer).Absorb(node, node.input(3 - i)))
        return fused;
    }
  }
  return {};
}

}  // namespace

absl::StatusOr<Graph> FuseEpilogues(Graph graph) { return Rewriter::Run(std::move(graph), Fuse); }

}  // namespace berth::onnx_import
