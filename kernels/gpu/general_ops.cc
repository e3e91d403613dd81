// The dispatches of the general ops. Each kernel's source says what its table holds.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/status.h"
#include "kernels/gpu/encoder.h"
#include "kernels/strided_view.h"
#include "kernels/tensor.h"
#include "kernels/window.h"

namespace berth::gpu {
namespace {

// So many products of two bytes add up exactly in a float.
constexpr uint32_t kMostNarrowDepth = 512;
constexpr uint32_t kFewestTiledColumns = 8;
// dense_attention takes as many heads at a time as fill the device, with so many scores for each
// workgroup.
constexpr uint64_t kGroupScores = 1 << 14;
constexpr uint64_t kMostHeadScores = uint64_t{1} << 30;
constexpr uint64_t kMostScores = uint64_t{1} << 35;

// A negative value wraps around, as the kernels' arithmetic does.
template <typename... Numbers>
TableRow Row(Numbers... numbers) {
  return {static_cast<uint32_t>(numbers)...};
}

// A thread for each of `count` elements.
void AddOnElements(Encoder& op, std::string_view kernel, uint32_t type, uint32_t count,
                   uint64_t iterations = 0) {
  op.numbers[kCount] = count;
  op.Add(kernel, type, Whole(count, kThreads), iterations);
}

// For the first `operands` operands. Axes that all of them cross in one run are merged.
uint32_t BindViews(Encoder& op, size_t operands) {
  std::vector<StridedView> views;
  for (size_t i = 1; i <= operands; ++i) views.push_back(StridedView::Of(op.command, i));
  for (size_t axis = views[0].rank; axis-- > 0;) {
    TableRow row = Row(views[0].shape[axis]);
    if (row[0] == 1) continue;
    bool continues = !op.table.empty();
    for (size_t i = 1; i <= operands; ++i) {
      row[i] = static_cast<uint32_t>(views[i - 1].strides[axis]);
      continues = continues && row[i] == op.table.back()[i] * op.table.back()[0];
    }
    if (continues) {
      op.table.back()[0] *= row[0];
    } else {
      op.table.push_back(row);
    }
  }
  op.numbers[kLength] = op.table.size();
  return views[0].size();
}

// The form of Elementwise that has a function, for operands of a type.
uint32_t FormOf(uint32_t function, uint32_t type) {
  if (type == kI32 || function == kIdentity || function == kSelect) return kI32;
  constexpr std::array kOthers = {kElu, kSilu, kGeluTanh, kGeluErf, kPower};
  const bool takes_series =
      (function >= kExp && function <= kSoftplus) || std::ranges::count(kOthers, function) > 0;
  return takes_series ? kSeries : kF32;
}

// Operand 1 is [o, n, i], and the result [o, m, i] or [o, i].
void BindMiddleAxis(Encoder& op) {
  op.numbers[kElementType] = op.command.tensor(BERTH_UNARY_X).type;
  op.numbers[kLength] = op.command.dimension(BERTH_UNARY_X, 1);
  op.numbers[kResultLength] = op.result().dimensions[1];
}

// A thread goes along its part of a line `passes` times.
void AddOnLines(Encoder& op, std::string_view kernel, uint32_t type, uint32_t lines,
                uint64_t passes) {
  const uint32_t length = op.numbers[kLength];
  // Where neighbouring lines are neighbours in memory, a workgroup takes several.
  const uint32_t most = op.numbers[kWidth] >= 8 && length * passes <= 1U << 16 ? 16 : kThreads;
  const uint32_t threads = std::clamp(std::bit_floor(length / 8), 1U, most);
  op.numbers[kCount] = lines;
  op.numbers[kLineThreads] = threads;
  op.Add(kernel, type, Whole(lines, kThreads / threads),
         passes * (Whole(length, threads) + std::bit_width(threads) + 2));
}

absl::Status AddOnOwnLines(Encoder& op, std::string_view kernel, uint64_t passes) {
  BindMiddleAxis(op);
  AddOnLines(op, kernel, kF32, op.command.dimension(BERTH_UNARY_X, 0) * op.numbers[kWidth], passes);
  return absl::OkStatus();
}

struct Product {
  uint32_t batches;
  uint32_t rows;
  uint32_t depth;
  uint32_t columns;
  bool is_transposed;
};

void AddProduct(Encoder& op, const Product& product) {
  op.numbers[kCount] = product.rows;
  op.numbers[kLength] = product.depth;
  op.numbers[kWidth] = product.columns;
  op.numbers[kFirstAttribute] = product.is_transposed ? 1 : 0;
  op.operations = 2.0 * product.batches * product.rows * product.depth * product.columns;
  op.Add("BatchMatmul", kF32,
         product.batches * Whole(product.rows, kTileRows) * Whole(product.columns, 2 * kTileRows),
         6 * uint64_t{Whole(product.depth, 32)});
}

// Returns the number of taps.
uint64_t BindWindow(Encoder& op) {
  uint64_t taps = 1;
  for (const WindowAxis& axis : WindowOf(op.command)) {
    op.table.push_back(Row(axis.inputs, axis.window, axis.dilation, axis.input_dilation));
    op.table.push_back(
        Row(axis.outputs(), axis.stride, axis.pad_before, axis.inputs + axis.pad_after));
    taps *= axis.window;
  }
  op.numbers[kChannels] = op.command.dimension(BERTH_UNARY_X, 3);
  return taps;
}

// The strides of an operand's first three axes. One of length 1 broadcasts.
TableRow BroadcastStrides(const berth_tensor& tensor) {
  TableRow strides = {};
  uint32_t stride = 1;
  for (size_t axis = tensor.rank; axis-- > 0; stride *= tensor.dimensions[axis])
    strides[axis] = tensor.dimensions[axis] > 1 ? stride : 0;
  return strides;
}

}  // namespace

absl::Status EncodeElementwise(Encoder& op) {
  const uint32_t function = op.numbers[kFunction];
  const size_t arity = berth_find_function(function)->arity;
  AddOnElements(op, "Elementwise", FormOf(function, op.command.tensor(arity).type),
                BindViews(op, arity));
  return absl::OkStatus();
}

absl::Status EncodeCopy(Encoder& op) {
  AddOnElements(op, "Copy", kF32, BindViews(op, 2));
  return absl::OkStatus();
}

absl::Status EncodeCast(Encoder& op) {
  op.numbers[kElementType] = op.command.tensor(BERTH_UNARY_X).type;
  op.numbers[kFirstAttribute] = op.result().type;
  op.numbers[kCount] = ElementCount(op.result());
  op.numbers[kWidth] = std::max(4 / FindElementType(op.result().type)->block_bytes, 1U);
  op.Add("Cast", kF32, Whole(op.numbers[kCount], op.numbers[kWidth] * kThreads));
  return absl::OkStatus();
}

absl::Status EncodeTake(Encoder& op) {
  BindMiddleAxis(op);
  AddOnElements(op, "Take", kF32, ElementCount(op.result()));
  return absl::OkStatus();
}

absl::Status EncodeResize(Encoder& op) {
  BindMiddleAxis(op);
  op.numbers[kTaps] = op.command.dimension(BERTH_RESIZE_IDS, 1);
  AddOnElements(op, "Resize", kF32, ElementCount(op.result()), op.numbers[kTaps]);
  return absl::OkStatus();
}

absl::Status EncodeReduce(Encoder& op) {
  // By BERTH_REDUCTION_* value.
  constexpr std::array kFunctions = {kAdd, kAdd, kMultiply, kMinimum, kMaximum};
  const uint32_t reduction = op.numbers[kFirstAttribute];
  op.numbers[kFunction] = kFunctions[reduction];
  op.numbers[kSecondAttribute] =
      reduction == BERTH_REDUCTION_MEAN ? op.command.dimension(BERTH_UNARY_X, 1) : 1;
  return AddOnOwnLines(op, "Reduce", /*passes=*/1);
}

absl::Status EncodeSoftmax(Encoder& op) { return AddOnOwnLines(op, "Softmax", /*passes=*/3); }

absl::Status EncodeTopK(Encoder& op) {
  return AddOnOwnLines(op, "TopK", /*passes=*/op.command.dimension(BERTH_TOP_VALUES, 1));
}

absl::Status EncodeBatchMatmul(Encoder& op) {
  for (const size_t operand : {BERTH_BATCH_A, BERTH_BATCH_B, BERTH_BATCH_OUT}) {
    const berth_tensor& tensor = op.command.tensor(operand);
    op.table.push_back(Row(BroadcastStrides(tensor)[0], 0, RowLength(tensor)));
  }
  op.numbers[kHeads] = 1;
  AddProduct(op, {.batches = op.result().dimensions[0],
                  .rows = op.result().dimensions[1],
                  .depth = RowLength(op.command.tensor(BERTH_BATCH_A)),
                  .columns = RowLength(op.result()),
                  .is_transposed = op.numbers[kFirstAttribute] != 0});
  return absl::OkStatus();
}

absl::Status EncodeConvolution(Encoder& op) {
  BindWindow(op);
  const uint32_t function = op.numbers[kFunction];
  const std::array own = {op.numbers[kAlpha], op.numbers[kBeta]};
  if (function != kClip) {
    op.numbers[kAlpha] = std::bit_cast<uint32_t>(function == kRelu ? 0 : -INFINITY);
    op.numbers[kBeta] = std::bit_cast<uint32_t>(INFINITY);
  }
  const uint32_t type = op.numbers[kElementType] = KernelType(op.command);
  const uint32_t depth = op.numbers[kLength] = op.command.dimension(BERTH_CONVOLUTION_WEIGHT, 1);
  const uint32_t pixels = op.numbers[kCount] = RowCount(op.result());
  const uint32_t elements = ElementCount(op.result());
  const uint32_t groups = op.numbers[kChannelGroups];
  const uint32_t columns = op.numbers[kWidth] / groups;
  op.operations = 2.0 * elements * depth;
  if (columns < kFewestTiledColumns && depth <= kMostNarrowDepth) {
    op.Add("NarrowConvolution", kF32, Whole(elements, kThreads), depth);
  } else {
    op.Add("Convolution", type, groups * Whole(pixels, kTileRows) * Whole(columns, 2 * kTileRows),
           14 * uint64_t{Whole(depth, 32)});
  }
  if (function == kIdentity || function == kRelu || function == kClip) return absl::OkStatus();

  const uint64_t out = op.Address(BERTH_CONVOLUTION_OUT);
  op.addresses = {};
  op.addresses[BERTH_ELEMENTWISE_A] = op.addresses[BERTH_ELEMENTWISE_OUT] = out;
  std::ranges::copy(own, &op.numbers[kAlpha]);
  op.table = {Row(elements, 1)};
  op.numbers[kLength] = 1;
  AddOnElements(op, "Elementwise", FormOf(function, kF32), elements);
  return absl::OkStatus();
}

absl::Status EncodeWindowPool(Encoder& op) {
  const uint64_t taps = BindWindow(op);
  if (taps > INT32_MAX) return Unimplemented("a window of ", taps, " is too large for a GPU");
  AddOnElements(op, "WindowPool", kF32, ElementCount(op.result()), taps);
  return absl::OkStatus();
}

// Two products and a softmax, with the scores of some heads at a time in the scratch memory.
absl::Status EncodeDenseAttention(Encoder& op) {
  const Command& command = op.command;
  const auto [lanes, queries, heads, width] = op.result().dimensions;
  const uint32_t keys = command.dimension(BERTH_DENSE_KEYS, 1);
  const uint32_t depth = RowLength(command.tensor(BERTH_DENSE_KEYS));
  const uint32_t batches = lanes * heads;
  const uint64_t scores = uint64_t{queries} * keys;
  if (scores > kMostHeadScores || scores * batches > kMostScores)
    return Unimplemented(batches, " heads of ", queries, " queries and ", keys,
                         " keys are too many for a GPU");
  const uint32_t at_once =
      std::clamp<uint64_t>(op.tuning.busy_groups * kGroupScores / scores, 1, batches);
  op.scratch_bytes = at_once * scores * sizeof(float);
  const auto heads_of = [&](size_t operand) {
    const uint32_t length = RowLength(command.tensor(operand));
    const size_t pitch = command.dimension(operand, 2) * length;
    return Row(command.dimension(operand, 1) * pitch, length, pitch);
  };
  const uint64_t scratch = op.bindings.scratch;
  const uint64_t mask = op.Address(BERTH_DENSE_MASK);
  const uint32_t scale = op.numbers[kFirstAttribute];
  op.numbers[kHeads] = heads;
  for (uint32_t first = 0; first < batches; first += at_once) {
    const uint32_t count = std::min(at_once, batches - first);
    const TableRow held = Row(heads * scores, scores, keys, 0 - first * scores);
    op.numbers[kFirstBatch] = first;

    op.addresses = {0, op.Address(BERTH_DENSE_QUERIES), op.Address(BERTH_DENSE_KEYS), scratch};
    op.table = {heads_of(BERTH_DENSE_QUERIES), heads_of(BERTH_DENSE_KEYS), held};
    AddProduct(op, {count, queries, depth, keys, /*is_transposed=*/true});

    op.addresses = {0, scratch, scratch, 0, op.Address(BERTH_DENSE_BIAS), mask};
    op.table = {command.has(BERTH_DENSE_BIAS) ? BroadcastStrides(command.tensor(BERTH_DENSE_BIAS))
                                              : TableRow{}};
    op.table[0][3] = queries;
    op.numbers[kFirstAttribute] = scale;
    op.numbers[kElementType] = kF32;
    op.numbers[kLength] = keys;
    op.numbers[kWidth] = 1;
    AddOnLines(op, "Softmax", kScores, count * queries, /*passes=*/3);

    op.addresses = {0, scratch, op.Address(BERTH_DENSE_VALUES), op.Address(BERTH_DENSE_OUT),
                    0, mask};
    op.table = {held, heads_of(BERTH_DENSE_VALUES), heads_of(BERTH_DENSE_OUT)};
    AddProduct(op, {count, queries, keys, width, /*is_transposed=*/false});
  }
  return absl::OkStatus();
}

}  // namespace berth::gpu
