#include "compiler/onnx/translate.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "compiler/onnx/ops/table.h"

namespace berth::onnx_import {
namespace {

// An error names every op and cause, but only so many nodes for each.
constexpr size_t kNamedNodes = 3;
constexpr size_t kNamedCauses = 100;

constexpr auto kDataDependentOps =
    std::to_array<std::string_view>({"Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique"});

// Nothing stands for a tensor that a faulty node was to give.
using Tensors = std::vector<std::optional<Tensor>>;

struct Scope {
  const OnnxGraph& graph;
  Scope* outer = nullptr;  // Of a branch. A function's body sees only its own names.
  int depth = 0;
  std::string layer;  // If not empty, it stands for the names of the nodes.
  absl::flat_hash_map<std::string, std::optional<Tensor>> tensors;
};

absl::Status BeyondRange() {
  return Unimplemented("it has an int64 beyond the range of int32, which Berth computes in");
}

// An absent operand has no shape.
OnnxPort PortLike(const Tensor& tensor) {
  OnnxPort port = {.type = tensor.type};
  if (tensor.type == OnnxType::kUndefined) return port;
  std::vector<Dimension>& shape = port.shape.emplace();
  for (const int64_t size : tensor.shape) shape.push_back({size});
  return port;
}

// Returns whether the outputs inherit a clamped int64.
absl::StatusOr<bool> CheckInputs(const OpImporter& op, const Call& call) {
  bool is_clamped = false;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& input = call.inputs[i];
    if (input.type != OnnxType::kUndefined && !input.value && (op.traits & kTakesEmpty) == 0)
      return Unimplemented("its input ", Quoted(call.node.inputs[i]), " has no elements");
    if (!input.is_clamped || (i > 0 && (op.traits & kTakesBounds) != 0)) continue;
    if ((op.traits & kMoves) == 0) return BeyondRange();
    is_clamped = true;
  }
  return is_clamped;
}

class Translator {
 public:
  explicit Translator(const OnnxModel& model) : model_(model) {}

  absl::StatusOr<Graph> Run(std::span<const Shape> shapes) && {
    Scope scope = {model_.graph()};
    for (size_t i = 0; const OnnxPort& port : scope.graph.inputs) {
      absl::StatusOr<Tensor> input = AddInput(port, shapes[i++]);
      if (!input.ok()) Blame("input", port.name, input.status());
      const auto [entry, is_new] = scope.tensors.try_emplace(port.name);
      if (!is_new) Blame("input", port.name, Invalid("it is listed twice"));
      if (input.ok()) entry->second = *std::move(input);
    }
    TranslateNodes(scope);
    for (const OnnxPort& port : scope.graph.outputs)
      Blame("output", port.name, AddOutput(scope, port));
    if (scope.graph.outputs.empty()) return Invalid("the model has no outputs");
    if (!problems_.empty()) return Report();
    return std::move(builder_).Finish();
  }

 private:
  struct Problem {
    std::string op;
    absl::Status cause;
    std::vector<std::string> names;
  };

  void Blame(std::string_view op, const std::string& name, const absl::Status& cause) {
    builder_.TakeStatus().IgnoreError();
    if (cause.ok()) return;
    const auto [entry, is_new] =
        problem_indices_.try_emplace(absl::StrCat(op, " ", cause.message()), problems_.size());
    if (is_new) problems_.push_back({Printable(op.substr(0, 100)), cause});
    problems_[entry->second].names.push_back(name);
  }

  absl::Status Report() const {
    std::string text = "the model cannot be compiled:";
    for (const Problem& problem :
         std::span(problems_).first(std::min(problems_.size(), kNamedCauses))) {
      const size_t named = std::min(problem.names.size(), kNamedNodes);
      absl::StrAppend(
          &text, "\n  ", problem.op, " ",
          absl::StrJoin(std::span(problem.names).first(named), ", ",
                        [](std::string* out, const auto& name) { *out += Quoted(name); }));
      if (named < problem.names.size())
        absl::StrAppend(&text, " and ", problem.names.size() - named, " more");
      absl::StrAppend(&text, ": ", problem.cause.message());
    }
    if (problems_.size() > kNamedCauses)
      absl::StrAppend(&text, "\n  and ", problems_.size() - kNamedCauses, " more faults");
    return {problems_[0].cause.code(), text};
  }

  static absl::Status CheckPort(const OnnxPort& port) {
    if (!IsValidUtf8(port.name)) return Invalid("its name is not UTF-8");
    if (port.type == OnnxType::kUndefined) return Unimplemented("it must be a tensor");
    if (PortTypeOf(port.type) != 0) return absl::OkStatus();
    return Unimplemented("the type ", NameOf(port.type), " is not supported");
  }

  absl::StatusOr<Tensor> AddInput(const OnnxPort& port, const Shape& shape) {
    BERTH_RETURN_IF_ERROR(CheckPort(port));
    if (SizeOf(shape) > INT32_MAX) return Unimplemented("it has over ", INT32_MAX, " elements");
    builder_.SetLayer(port.name);
    const Value value = builder_.Cast(builder_.Input(port.name, PortTypeOf(port.type), shape),
                                      ComputeTypeOf(port.type));
    BERTH_RETURN_IF_ERROR(builder_.status());
    return Tensor{port.type, shape, value};
  }

  absl::Status AddOutput(Scope& scope, const OnnxPort& port) {
    BERTH_RETURN_IF_ERROR(CheckPort(port));
    BERTH_ASSIGN_OR_RETURN(const std::optional<Tensor> tensor, Find(scope, port.name));
    if (!tensor) return absl::OkStatus();
    if (tensor->type != port.type)
      return Invalid("it is declared as ", NameOf(port.type), ", and is ", NameOf(tensor->type));
    if (!tensor->value) return Unimplemented("it has no elements");
    if (tensor->is_clamped) return BeyondRange();
    if (!output_names_.insert(port.name).second) return Invalid("it is listed twice");
    builder_.SetLayer(port.name);
    const Value value =
        builder_.IsStatic(tensor->value) ? builder_.Fold(tensor->value) : tensor->value;
    builder_.Output(port.name, builder_.Cast(value, PortTypeOf(port.type)));
    builder_.graph().outputs.back().port.set_allows_non_finite(ComputeTypeOf(port.type) ==
                                                               BERTH_TYPE_F32);
    return builder_.status();
  }

  absl::StatusOr<std::optional<Tensor>> Find(Scope& innermost, const std::string& name) {
    if (name.empty()) return Tensor{};
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->tensors.find(name); found != scope->tensors.end())
        return found->second;
      const auto stored = scope->graph.initializers.find(name);
      if (stored == scope->graph.initializers.end()) continue;
      BERTH_ASSIGN_OR_RETURN(Tensor tensor, TensorOf(builder_, stored->second));
      return scope->tensors[name] = std::move(tensor);
    }
    return Invalid("nothing before it gives ", Quoted(name));
  }

  // NOLINTBEGIN(misc-no-recursion): kMaxDepth bounds it.
  void TranslateNodes(Scope& scope) {
    for (const OnnxNode& node : scope.graph.nodes) {
      const std::string& layer = scope.layer.empty() ? node.name : scope.layer;
      absl::StatusOr<Tensors> outputs = TranslateNode(scope, node, layer);
      Blame(node.type, layer, outputs.status());
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        const auto [entry, is_new] = scope.tensors.try_emplace(node.outputs[i]);
        if (!is_new)
          Blame(node.type, layer, Invalid("it gives ", Quoted(node.outputs[i]), " again"));
        if (!outputs.ok()) continue;
        if (i >= outputs->size()) Blame(node.type, layer, Invalid("it has too many outputs"));
        if (i < outputs->size()) entry->second = std::move((*outputs)[i]);
      }
    }
  }

  absl::StatusOr<Tensors> TranslateInner(Scope scope) {
    if (scope.depth > kMaxDepth)
      return Unimplemented("functions and branches nest more than ", kMaxDepth, " deep");
    nodes_ += scope.graph.nodes.size() + 1;
    if (nodes_ > kMaxNodes) return Unimplemented("the model has more than ", kMaxNodes, " nodes");
    TranslateNodes(scope);
    Tensors outputs;
    for (const OnnxPort& output : scope.graph.outputs) {
      // ONNX's definitions leave out the outputs that a node does not ask for.
      absl::StatusOr<std::optional<Tensor>> tensor = Find(scope, output.name);
      if (!tensor.ok() && scope.outer != nullptr) return tensor.status();
      outputs.push_back(tensor.value_or(Tensor{}));
    }
    return outputs;
  }

  absl::StatusOr<Tensors> TranslateBody(const Scope& caller, const OnnxNode& node,
                                        const std::string& layer, const Tensors& inputs) {
    if (nodes_ > kMaxNodes) return Unimplemented("the model has more than ", kMaxNodes, " nodes");
    std::vector<OnnxPort> ports;
    for (const std::optional<Tensor>& input : inputs)
      ports.push_back(PortLike(input.value_or(Tensor{})));
    BERTH_ASSIGN_OR_RETURN(const OnnxGraph body, model_.BodyOf(node, ports));
    Scope scope = {body, nullptr, caller.depth + 1, layer};
    for (size_t i = 0; i < body.inputs.size(); ++i)
      scope.tensors[body.inputs[i].name] = i < inputs.size() ? inputs[i] : Tensor{};
    return TranslateInner(std::move(scope));
  }

  absl::StatusOr<Tensors> TranslateBranch(Scope& outer, Call& call) {
    BERTH_ASSIGN_OR_RETURN(const int64_t condition, call.OneInteger(0));
    const auto& branch = call.attribute(condition != 0 ? "then_branch" : "else_branch").graph;
    if (branch == nullptr) return Invalid("a branch is missing");
    return TranslateInner({*branch, &outer, outer.depth + 1, outer.layer});
  }

  absl::StatusOr<Tensors> TranslateNode(Scope& scope, const OnnxNode& node,
                                        const std::string& layer) {
    const auto op = OpImporters().find(node.type);
    if (std::ranges::count(kDataDependentOps, node.type) > 0)
      return Unimplemented("this op is not supported, since its shapes depend on the data");
    if (op == OpImporters().end() && !node.calls_local_function && node.type != "If")
      return Unimplemented("this op is not supported");
    BERTH_RETURN_IF_ERROR(node.status);
    Tensors inputs;
    for (const std::string& name : node.inputs) {
      BERTH_ASSIGN_OR_RETURN(inputs.emplace_back(), Find(scope, name));
    }
    if (node.calls_local_function) return TranslateBody(scope, node, layer, inputs);

    Call call(builder_, node, {});
    for (const std::optional<Tensor>& input : inputs) {
      if (!input) return Tensors(node.outputs.size());
      call.inputs.push_back(*input);
    }
    if (!inputs.empty() && call.type() == OnnxType::kUndefined)
      return Invalid("an input is missing");
    if (node.type == "If") return TranslateBranch(scope, call);
    BERTH_ASSIGN_OR_RETURN(const bool is_clamped, CheckInputs(op->second, call));
    builder_.SetLayer(layer);
    BERTH_RETURN_IF_ERROR(op->second.import(call));
    BERTH_RETURN_IF_ERROR(builder_.status());
    if (call.uses_body) return TranslateBody(scope, node, layer, inputs);
    for (Tensor& output : call.outputs) output.is_clamped |= is_clamped;
    return Tensors(call.outputs.begin(), call.outputs.end());
  }
  // NOLINTEND(misc-no-recursion)

  const OnnxModel& model_;
  GraphBuilder builder_;
  size_t nodes_ = model_.graph().nodes.size();
  std::set<std::string> output_names_;
  std::vector<Problem> problems_;
  absl::flat_hash_map<std::string, size_t> problem_indices_;
};

}  // namespace

absl::StatusOr<Graph> Translate(const OnnxModel& model, std::span<const Shape> input_shapes) {
  return Translator(model).Run(input_shapes);
}

}  // namespace berth::onnx_import
