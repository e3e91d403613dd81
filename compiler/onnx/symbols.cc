#include "compiler/onnx/symbols.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/status.h"
#include "compiler/graph/commands.h"
#include "kernels/reference/functions.h"
#include "kernels/window.h"

namespace berth::onnx_import {
namespace {

constexpr float kMaskedBias = -10000;

bool IsKnown(Symbol symbol) { return symbol <= UINT32_MAX; }
float RealOf(Symbol symbol) { return std::bit_cast<float>(static_cast<uint32_t>(symbol)); }
Symbol Known(float real) { return std::bit_cast<uint32_t>(real); }

// Of `count` symbols in their order.
Symbol Sequence(const Symbols& symbols, int64_t first, int64_t count, int64_t stride = 1) {
  Symbol all = 0;
  for (int64_t i = 0; i < count; ++i) all = Mix(all, symbols[first + i * stride]);
  return all;
}

Symbols Strided(const Symbols& x, const Shape& shape, const Shape& strides, int64_t offset = 0) {
  Symbols out(SizeOf(shape));
  Shape index(shape.size());
  for (Symbol& symbol : out) {
    symbol = x[offset];
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return out;
}

// One node, with the symbols of its inputs. Each method gives those of a result.
struct Step {
  const Shape& shape(size_t input) const { return graph[node.input(input)].shape; }
  const Symbols& symbols(size_t input) const { return values[node.input(input).index]; }
  const Shape& out_shape() const { return graph[node.result()].shape; }

  Symbols Broadcast(size_t input, const Shape& to) const {
    if (!node.input(input)) return Symbols(SizeOf(to));
    if (SizeOf(shape(input)) == SizeOf(to)) return symbols(input);
    Shape own = shape(input);
    own.insert(own.begin(), to.size() - own.size(), 1);
    Shape strides = StridesOf(own);
    for (size_t axis = 0; axis < own.size(); ++axis) strides[axis] *= own[axis] > 1 ? 1 : 0;
    return Strided(symbols(input), to, strides);
  }

  Symbols Reshape() const { return symbols(1); }

  Symbols Join() const {
    const int64_t runs = SizeOf(std::span(out_shape()).first(node.integer("axis")));
    Symbols out;
    for (int64_t run = 0; run < runs; ++run) {
      for (size_t i = 1; i < node.inputs.size(); ++i) {
        const int64_t length = std::ssize(symbols(i)) / runs;
        out.insert(out.end(), symbols(i).begin() + run * length,
                   symbols(i).begin() + (run + 1) * length);
      }
    }
    return out;
  }

  // Only 0 and 1 stay known, which is enough for masks.
  Symbols Cast() const {
    const auto one_of = [&](Value value) {
      const uint32_t type = graph[value].type;
      return type == BERTH_TYPE_F32 || type == BERTH_TYPE_F16 ? Known(1) : 1;
    };
    const Symbol one = one_of(node.input(1));
    Symbols out = symbols(1);
    for (Symbol& x : out) {
      if (x != 0) x = x == one ? one_of(node.result()) : Mix(tag, x);
    }
    return out;
  }

  Symbols Elementwise() const {
    const reference::Function function = {static_cast<uint32_t>(node.integer("function")),
                                          static_cast<float>(node.number("alpha")),
                                          static_cast<float>(node.number("beta"))};
    const bool takes_reals = graph[node.input(1)].type == BERTH_TYPE_F32;
    const bool gives_reals = graph[node.result()].type == BERTH_TYPE_F32;
    const auto combine = [&](Symbol a, Symbol b) -> Symbol {
      if ((function.id == BERTH_FUNCTION_MULTIPLY || function.id == BERTH_FUNCTION_BIT_AND) &&
          (a == 0 || b == 0))
        return 0;
      if (function.id == BERTH_FUNCTION_ADD && (a == 0 || b == 0)) return a + b;
      if (!IsKnown(a) || !IsKnown(b)) return Mix(tag + a, b);
      if (!takes_reals) {
        return static_cast<uint32_t>(
            function.OnIntegers(static_cast<int32_t>(a), static_cast<int32_t>(b), 0));
      }
      const double real = function.OnReals(RealOf(a), RealOf(b));
      return gives_reals ? Known(static_cast<float>(real)) : static_cast<Symbol>(real);
    };
    Symbols out = Broadcast(1, out_shape());
    const Symbols b = Broadcast(2, out_shape());
    if (function.id != BERTH_FUNCTION_SELECT) {
      std::ranges::transform(out, b, out.begin(), combine);
      return out;
    }
    const Symbols c = Broadcast(3, out_shape());
    for (size_t i = 0; i < out.size(); ++i) {
      const Symbol chosen = out[i] != 0 ? b[i] : c[i];
      out[i] = IsKnown(out[i]) ? chosen : Mix(Mix(out[i], b[i]), c[i]);
    }
    return out;
  }

  // Calls `element(line, its hash, j)` for each place `j` along the axis of the result.
  template <typename Element>
  Symbols AlongAxis(const Element& element) const {
    const std::span all(shape(1));
    const int64_t axis = node.integer("axis");
    const int64_t axes = std::max<int64_t>(node.integer("axes"), 1);
    const int64_t outer = SizeOf(all.first(axis));
    const int64_t inner = SizeOf(all.subspan(axis + axes));
    Symbols out(SizeOf(out_shape()));
    Symbols line(SizeOf(all.subspan(axis, axes)));
    const int64_t length = std::ssize(out) / outer / inner;
    for (int64_t index = 0; index < outer * inner; ++index) {
      for (int64_t j = 0; j < std::ssize(line); ++j)
        line[j] = symbols(1)[(index / inner * std::ssize(line) + j) * inner + index % inner];
      const Symbol whole = Mix(tag, Sequence(line, 0, std::ssize(line)));
      for (int64_t j = 0; j < length; ++j)
        out[(index / inner * length + j) * inner + index % inner] = element(line, whole, j);
    }
    return out;
  }

  // For an op whose every result may depend on the whole line.
  Symbols WholeLines() const {
    return AlongAxis(
        [](const Symbols& /*line*/, Symbol whole, int64_t j) { return Mix(whole, j); });
  }

  Symbols Reduce() const {
    if (node.integer("reduction") != BERTH_REDUCTION_SUM) return WholeLines();
    return AlongAxis([](const Symbols& line, Symbol /*whole*/, int64_t /*j*/) {
      Symbol sum = 0;
      for (const Symbol x : line) sum = x != 0 ? Mix(sum, x) : sum;
      return sum;
    });
  }

  Symbols Take() const {
    return AlongAxis([&](const Symbols& line, Symbol whole, int64_t j) {
      const Symbol id = symbols(2)[j];
      return id < line.size() ? line[id] : Mix(whole, id);
    });
  }

  Symbols Resize() const {
    const int64_t taps = shape(2)[1];
    return AlongAxis([&](const Symbols& /*line*/, Symbol whole, int64_t j) {
      return Mix(Mix(whole, Sequence(symbols(2), j * taps, taps)),
                 Sequence(symbols(3), j * taps, taps));
    });
  }

  // For an op that makes each row of its result from one row of input 1, and from weights.
  Symbols RowByRow() const {
    Symbols out(SizeOf(out_shape()));
    const int64_t width = out_shape().back();
    const int64_t rows = std::ssize(out) / width;
    const int64_t depth = std::ssize(symbols(1)) / rows;
    for (int64_t row = 0; row < rows; ++row) {
      const Symbol whole = Mix(tag, Sequence(symbols(1), row * depth, depth));
      for (int64_t column = 0; column < width; ++column)
        out[row * width + column] = Mix(whole, column);
    }
    return out;
  }

  Symbols BatchMatmul() const {
    const int64_t rows = out_shape()[1];
    const int64_t columns = out_shape()[2];
    const int64_t depth = shape(1)[2];
    Symbols out;
    Symbols right(columns);
    for (int64_t batch = 0; batch < out_shape()[0]; ++batch) {
      for (int64_t n = 0; n < columns; ++n)
        right[n] = Sequence(symbols(2), batch % shape(2)[0] * depth * columns + n, depth, columns);
      for (int64_t m = 0; m < rows; ++m) {
        const Symbol left = Sequence(symbols(1), (batch % shape(1)[0] * rows + m) * depth, depth);
        for (const Symbol column : right) out.push_back(Mix(tag + left, column));
      }
    }
    return out;
  }

  // To a convolution, a pixel of zeros is the same as a pad.
  Symbols Windows() const {
    const std::array<WindowAxis, 2> axes = WindowOf(CommandsOf(graph, node)[0].command);
    const WindowAxis& rows = axes[0];
    const WindowAxis& columns = axes[1];
    const bool is_pool = node.op == BERTH_OP_WINDOW_POOL;
    const int64_t channels = shape(1).back();
    Symbols pixels;
    for (int64_t at = 0; at < std::ssize(symbols(1)); at += channels) {
      const bool is_zero =
          std::ranges::count(std::span(symbols(1)).subspan(at, channels), 0) == channels;
      pixels.push_back(is_zero && !is_pool ? 0 : Sequence(symbols(1), at, channels));
    }
    const auto source = [&](int64_t image, int64_t row, int64_t column, int64_t tap) -> Symbol {
      const int64_t y = rows.Source(row, tap / columns.window);
      const int64_t x = columns.Source(column, tap % columns.window);
      if (y != WindowAxis::kOutside && x != WindowAxis::kOutside)
        return pixels[(image * rows.inputs + y) * columns.inputs + x];
      const bool is_past_pads =
          rows.Position(row, tap / columns.window) >= rows.inputs + rows.pad_after ||
          columns.Position(column, tap % columns.window) >= columns.inputs + columns.pad_after;
      return is_pool && is_past_pads ? 1 : 0;
    };
    const Shape& to = out_shape();
    Symbols out;
    for (int64_t pixel = 0; pixel < to[0] * to[1] * to[2]; ++pixel) {
      Symbol window = tag;
      for (int64_t tap = 0; tap < rows.window * columns.window; ++tap)
        window =
            Mix(window, source(pixel / to[2] / to[1], pixel / to[2] % to[1], pixel % to[2], tap));
      for (int64_t channel = 0; channel < to[3]; ++channel) out.push_back(Mix(window, channel));
    }
    return out;
  }

  Symbols Attention() const {
    const Shape& to = out_shape();
    const int64_t heads = to[2];
    const int64_t keys = shape(BERTH_DENSE_KEYS)[1];
    const auto row_of = [&](size_t input, int64_t row) {
      return Sequence(symbols(input), row * shape(input)[3], shape(input)[3]);
    };
    Symbols entries(to[0] * keys * heads);
    for (int64_t row = 0; row < std::ssize(entries); ++row)
      entries[row] = Mix(row_of(BERTH_DENSE_KEYS, row), row_of(BERTH_DENSE_VALUES, row));
    const bool has_bias = static_cast<bool>(node.input(BERTH_DENSE_BIAS));
    const Shape own = has_bias ? shape(BERTH_DENSE_BIAS) : Shape(4, 1);
    Symbols out;
    for (int64_t row = 0; row < to[0] * to[1] * heads; ++row) {
      const int64_t lane = row / heads / to[1];
      const int64_t first = ((lane % own[0] * own[1] + row % heads % own[1]) * own[2] +
                             row / heads % to[1] % own[2]) *
                            keys;
      Symbol seen = 0;
      for (int64_t key = 0; key < keys; ++key) {
        const Symbol bias = has_bias ? symbols(BERTH_DENSE_BIAS)[first + key] : 0;
        if (!IsKnown(bias) || !(RealOf(bias) <= kMaskedBias))
          seen = Mix(seen + bias, entries[(lane * keys + key) * heads + row % heads]);
      }
      // If all keys are masked, they all count.
      if (seen == 0) seen = Sequence(entries, lane * keys * heads + row % heads, keys, heads);
      const Symbol whole = Mix(tag + seen, row_of(BERTH_DENSE_QUERIES, row));
      for (int64_t i = 0; i < to[3]; ++i) out.push_back(Mix(whole, i));
    }
    return out;
  }

  const Graph& graph;
  const Node& node;
  const std::vector<Symbols>& values;
  Symbol tag;  // Of the op, its attributes, its weights and which result is wanted.
};

using Rule = std::pair<uint32_t, Symbols (Step::*)() const>;
constexpr std::array kRules = {
    Rule{kReshape, &Step::Reshape},
    Rule{kJoin, &Step::Join},
    Rule{BERTH_OP_CAST, &Step::Cast},
    Rule{BERTH_OP_ELEMENTWISE, &Step::Elementwise},
    Rule{BERTH_OP_REDUCE, &Step::Reduce},
    Rule{BERTH_OP_SOFTMAX, &Step::WholeLines},
    Rule{BERTH_OP_TOP_K, &Step::WholeLines},
    Rule{BERTH_OP_TAKE, &Step::Take},
    Rule{BERTH_OP_RESIZE, &Step::Resize},
    Rule{BERTH_OP_EMBED, &Step::RowByRow},
    Rule{BERTH_OP_MATMUL, &Step::RowByRow},
    Rule{BERTH_OP_LAYER_NORM, &Step::RowByRow},
    Rule{BERTH_OP_RMS_NORM, &Step::RowByRow},
    Rule{BERTH_OP_BATCH_MATMUL, &Step::BatchMatmul},
    Rule{BERTH_OP_CONVOLUTION, &Step::Windows},
    Rule{BERTH_OP_WINDOW_POOL, &Step::Windows},
    Rule{BERTH_OP_DENSE_ATTENTION, &Step::Attention},
};

// A weight counts by its name, and is not read.
bool IsWeight(const Node& node, size_t input) {
  const berth_op_signature* op = berth_find_op(node.op);
  return op != nullptr && (op->operands[input].role == BERTH_ROLE_WEIGHTS ||
                           op->operands[input].role == BERTH_ROLE_VECTOR);
}

Symbol TagOf(const Graph& graph, const Node& node) {
  Symbol tag = Mix(node.op, graph[node.result()].type);
  for (const auto& [name, attribute] : node.attributes) {
    if (name == "axis" || name == "axes") continue;
    tag = Mix(tag, std::bit_cast<uint64_t>(node.number(name)));
    for (const int64_t entry : node.list(name)) tag = Mix(tag, entry);
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] && IsWeight(node, i))
      tag = Mix(tag, Hash64(AsBytes(graph[node.inputs[i]].constant->name)));
  }
  return tag;
}

absl::Status Load(const Graph& graph, Value value, std::vector<Symbols>& values) {
  if (graph[value].constant == nullptr || !values[value.index].empty()) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, graph[value].constant->read());
  const std::span words = ViewAs<uint32_t>(AsBytes(bytes));
  values[value.index].assign(words.begin(), words.end());
  return absl::OkStatus();
}

absl::Status RunNode(const Graph& graph, const Node& node, std::vector<Symbols>& values) {
  if (SizeOf(graph[node.result()].shape) > kMaxSymbols)
    return Unimplemented(Describe(graph[node.result()]), " is too large to trace");
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!IsWeight(node, i)) BERTH_RETURN_IF_ERROR(Load(graph, node.inputs[i], values));
  }
  if (const std::optional<InputView> view = ViewOf(graph, node)) {
    values[node.result().index] = Strided(values[node.input(1).index], graph[node.result()].shape,
                                          view->strides, view->offset);
    return absl::OkStatus();
  }
  const auto* rule = std::ranges::find(kRules, node.op, &Rule::first);
  if (rule == kRules.end()) return Unimplemented(OpName(node.op), " cannot be traced");
  for (size_t i = 0; i < node.results.size(); ++i) {
    const Step step = {graph, node, values, Mix(TagOf(graph, node), i)};
    values[node.results[i].index] = (step.*rule->second)();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Symbols>> RunOnSymbols(const Graph& graph, std::vector<Symbols> inputs) {
  std::vector<Symbols> values(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i].value.index] = std::move(inputs[i]);
  std::map<Value, int> readers;
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) ++readers[input];
  }
  for (const GraphPort& output : graph.outputs) ++readers[output.value];
  for (const Node& node : graph.nodes) {
    BERTH_RETURN_IF_ERROR(RunNode(graph, node, values));
    for (const Value input : node.inputs) {
      if (input && --readers[input] == 0) values[input.index] = Symbols();
    }
  }
  std::vector<Symbols> outputs;
  for (const GraphPort& output : graph.outputs) {
    BERTH_RETURN_IF_ERROR(Load(graph, output.value, values));
    outputs.push_back(values[output.value.index]);
  }
  return outputs;
}

}  // namespace berth::onnx_import
