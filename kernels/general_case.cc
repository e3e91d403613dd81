#include "kernels/general_case.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/log/check.h"
#include "kernels/encoding.h"
#include "kernels/shapes.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint32_t kF32 = BERTH_TYPE_F32;
constexpr uint32_t kI32 = BERTH_TYPE_I32;

class Builder {
 public:
  Builder(OpCase& op_case, uint32_t op, uint32_t type, uint32_t variant)
      : case_(op_case), command_({.op = op}), type_(type), variant_(variant) {
    for (const berth_attribute_signature& attribute : AttributesOf(signature()))
      command_.attributes.push_back(attribute.default_value);
    command_ = Completed(std::move(command_));
  }

  using Method = void (Builder::*)();

  // Null for an op that is not general.
  static Method RecipeOf(uint32_t op) {
    using Recipe = std::pair<uint32_t, Method>;
    static constexpr std::array kRecipes = {
        Recipe{BERTH_OP_ELEMENTWISE, &Builder::Elementwise},
        Recipe{BERTH_OP_COPY, &Builder::Copy},
        Recipe{BERTH_OP_CAST, &Builder::Cast},
        Recipe{BERTH_OP_TAKE, &Builder::Take},
        Recipe{BERTH_OP_REDUCE, &Builder::Reduce},
        Recipe{BERTH_OP_SOFTMAX, &Builder::Softmax},
        Recipe{BERTH_OP_TOP_K, &Builder::TopK},
        Recipe{BERTH_OP_RESIZE, &Builder::Resize},
        Recipe{BERTH_OP_BATCH_MATMUL, &Builder::BatchMatmul},
        Recipe{BERTH_OP_CONVOLUTION, &Builder::Convolution},
        Recipe{BERTH_OP_WINDOW_POOL, &Builder::WindowPool},
        Recipe{BERTH_OP_DENSE_ATTENTION, &Builder::DenseAttention},
    };
    const auto* recipe = std::ranges::find(kRecipes, op, &Recipe::first);
    return recipe == kRecipes.end() ? nullptr : recipe->second;
  }

  Command Build() && {
    (this->*RecipeOf(command_.op))();
    CHECK_OK(InferResults(command_, open_));
    for (size_t i = 0; berth_operand& operand : command_.operands) {
      if (signature().operands[i++].role == BERTH_ROLE_RESULT)
        operand = case_.AddToWorkspace(operand.tensor, BERTH_ROLE_RESULT);
    }
    return std::move(command_);
  }

 private:
  using List = std::vector<int64_t>;

  void Elementwise() {
    std::vector<std::pair<uint32_t, uint32_t>> kinds;
    for (uint32_t id = 0; const berth_function_signature* function = berth_find_function(id);
         ++id) {
      for (const uint32_t type : {kF32, kI32}) {
        if ((function->types & BERTH_TYPE_BIT(type)) != 0) kinds.emplace_back(id, type);
      }
    }
    const auto [id, type] = kinds[variant_ % kinds.size()];
    SetFunction(id);
    const berth_function_signature& function = *berth_find_function(id);
    const List shape = Shape();
    const bool has_shape = !OneIn(5);
    if (has_shape) command_.lists[BERTH_SHAPE] = shape;
    for (size_t i = 1; i <= function.arity; ++i) {
      const uint32_t size = has_shape && !OneIn(3) ? Scatter(i, /*may_repeat=*/true) : Size(shape);
      Input(i, id == BERTH_FUNCTION_SELECT && i == 1 ? kI32 : type, {size});
    }
    Result(BERTH_ELEMENTWISE_OUT) = MakeTensor(function.compares ? kI32 : type, {Size(shape)});
  }

  void Copy() {
    const List shape = Shape();
    std::array sizes = {Size(shape), Size(shape)};
    if (!OneIn(6)) command_.lists[BERTH_SHAPE] = shape;
    for (size_t side = 0; side < 2 && !command_.lists[BERTH_SHAPE].empty(); ++side) {
      if (!OneIn(3)) sizes[side] = Scatter(1 + side, /*may_repeat=*/side == 0);
      const uint32_t offset = Pick({0, 0, 3, 16});
      sizes[side] += offset;
      command_.attributes[side] = offset;
    }
    for (size_t axis = 0; int64_t& stride : command_.lists[BERTH_UNARY_X]) {
      const int64_t reach = (shape[axis++] - 1) * stride;
      if (!OneIn(4)) continue;
      command_.attributes[BERTH_X_OFFSET] += static_cast<double>(reach);
      stride = -stride;
    }
    Input(BERTH_UNARY_X, EitherType(), {sizes[0]});
    Result(BERTH_UNARY_OUT) = MakeTensor(EitherType(), {sizes[1]});
  }

  void Cast() {
    constexpr std::array<uint32_t, 7> kTypes = {
        kF32, kI32, BERTH_TYPE_F16, BERTH_TYPE_I64, BERTH_TYPE_I8, BERTH_TYPE_U8, BERTH_TYPE_BOOL};
    const uint32_t size = Pick({1, 6, 64, 131, 1001});
    Input(BERTH_UNARY_X, kTypes[variant_ % 7], {size});
    Result(BERTH_UNARY_OUT) = MakeTensor(kTypes[variant_ / 7 % 7], {size});
  }

  void Take() {
    Lines(EitherType());
    Input(BERTH_TAKE_IDS, kI32, {Pick({1, 4, 37})});
  }

  void Reduce() {
    Lines(EitherType());
    command_.attributes[0] = variant_ / 2 % (BERTH_REDUCTION_MAXIMUM + 1);
  }

  void Softmax() {
    Lines(kF32);
    command_.attributes[0] = variant_ % 2;
  }

  void TopK() {
    Lines(EitherType());
    open_.Bind("k", OneIn(3) ? 1 : 1 + Below(command_.dimension(BERTH_TOP_X, 1)));
    command_.attributes[0] = variant_ / 2 % 2;
  }

  void Resize() {
    Lines(kF32);
    const uint32_t length = Pick({1, 6, 35});
    const uint32_t taps = Pick({1, 2, 4});
    Input(BERTH_RESIZE_IDS, kI32, {length, taps});
    Input(BERTH_RESIZE_WEIGHTS, kF32, {length, taps});
  }

  void BatchMatmul() {
    const uint32_t batches = Pick({1, 2, 3});
    const uint32_t depth = Pick({1, 7, 32, 70});
    const uint32_t columns = Pick({1, 9, 32, 75});
    const bool is_transposed = variant_ % 2 == 1;
    command_.attributes[0] = is_transposed ? 1 : 0;
    Input(BERTH_BATCH_A, kF32, {Pick({1, batches, batches}), Pick({1, 5, 12, 31}), depth});
    Input(BERTH_BATCH_B, kF32,
          {Pick({1, batches, batches}), is_transposed ? columns : depth,
           is_transposed ? depth : columns});
  }

  void Convolution() {
    SetFunction(variant_ % 2 == 0 ? variant_ / 2 % BERTH_FUNCTION_ADD
                                  : Pick({BERTH_FUNCTION_IDENTITY, BERTH_FUNCTION_RELU}));
    const bool is_depthwise = OneIn(5);
    const uint32_t groups = is_depthwise ? Pick({3, 16, 37}) : Pick({1, 1, 1, 2, 3});
    const uint32_t channels = is_depthwise ? 1 : Pick({1, 3, 8, 18, 32});
    const uint32_t outputs = groups * (is_depthwise ? Pick({1, 1, 2}) : Pick({1, 5, 32, 70}));
    command_.attributes[BERTH_GROUPS] = groups;
    Input(BERTH_CONVOLUTION_WEIGHT, type_, {outputs, Window(groups * channels) * channels});
    if (OneIn(2)) Input(BERTH_CONVOLUTION_BIAS, kF32, {outputs});
    if (type_ == BERTH_TYPE_I8) {
      Input(BERTH_CONVOLUTION_SCALES, kF32, {outputs});
      Input(BERTH_CONVOLUTION_QUANTIZATION, kF32, {2});
    }
    if (OneIn(2)) return;
    CHECK_OK(InferResults(command_));
    command_.operands[BERTH_CONVOLUTION_RESIDUAL] =
        case_.AddToWorkspace(Result(BERTH_CONVOLUTION_OUT), BERTH_ROLE_ARRAY);
  }

  void WindowPool() {
    for (size_t i = 0; i < 3; ++i) command_.attributes[i] = variant_ >> i & 1;
    Window(Pick({1, 5, 16, 35}));
  }

  void DenseAttention() {
    const uint32_t lanes = Pick({1, 2, 3});
    const uint32_t heads = Pick({1, 2, 3});
    const uint32_t queries = Pick({1, 5, 19});
    const uint32_t keys = Pick({1, 3, 16, 70});
    const uint32_t width = Pick({1, 6, 32, 64});
    command_.attributes = {OneIn(2) ? 0.125 : 0.03125};
    Input(BERTH_DENSE_QUERIES, kF32, {lanes, queries, heads, width});
    Input(BERTH_DENSE_KEYS, kF32, {lanes, keys, heads, width});
    Input(BERTH_DENSE_VALUES, kF32, {lanes, keys, heads, Pick({width, width, 5, 80})});
    if (variant_ % 2 == 1)
      Input(BERTH_DENSE_BIAS, kF32, {Pick({1, lanes}), Pick({1, heads}), Pick({1, queries}), keys});
    if (variant_ / 2 % 2 == 1) Input(BERTH_DENSE_MASK, kI32, {lanes, keys});
  }

  void SetFunction(uint32_t id) {
    const bool quantizes = id == BERTH_FUNCTION_QUANTIZE;
    command_.attributes[BERTH_FUNCTION] = id;
    if (id < BERTH_FUNCTION_LEAKY_RELU || (id > BERTH_FUNCTION_HARD_SIGMOID && !quantizes)) return;
    command_.attributes[BERTH_ALPHA] = quantizes ? 0.0625 : 0.25;
    command_.attributes[BERTH_BETA] = quantizes ? -30 : 0.75;
  }

  // Of a rank from 1 to the highest, with up to a few thousand elements.
  List Shape() {
    List shape(Pick({1, 2, 2, 3, 3, 4, 6, BERTH_MAX_VIEW_RANK}), 1);
    for (int64_t& extent : shape) {
      const uint32_t next = shape.size() > 4 ? Pick({1, 2, 3}) : Pick({1, 2, 5, 16, 37, 70});
      extent = Size(shape) * next < 4000 ? next : 2;
    }
    return shape;
  }

  // Gives an operand strides that may reorder the axes and leave gaps. Returns the size it needs.
  uint32_t Scatter(size_t operand, bool may_repeat) {
    const List& shape = command_.lists[BERTH_SHAPE];
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (OneIn(2)) std::ranges::shuffle(order, case_.random());
    command_.lists[operand].resize(shape.size());
    int64_t size = Pick({1, 1, 1, 2});
    for (const size_t axis : order) {
      if (may_repeat && OneIn(4)) continue;
      command_.lists[operand][axis] = size;
      size = size * shape[axis] + Pick({0, 0, 1});
    }
    return static_cast<uint32_t>(size);
  }

  // Gives operand 1 the shape [o, n, i].
  void Lines(uint32_t type) {
    Input(BERTH_UNARY_X, type, {Pick({1, 2, 7}), Pick({1, 2, 5, 16, 70}), Pick({1, 1, 3, 16, 37})});
  }

  // Draws the lists of a window, and an operand 1 that it fits. Returns the window's area.
  uint32_t Window(uint32_t channels) {
    std::vector<List>& lists = command_.lists;
    if (!OneIn(4)) lists[BERTH_WINDOW] = {Pick({1, 2, 3, 3}), Pick({1, 3, 3, 5})};
    if (OneIn(2)) lists[BERTH_STRIDES] = {Pick({1, 2, 3}), Pick({1, 2, 3})};
    if (OneIn(4)) lists[BERTH_DILATIONS] = {Pick({1, 2}), Pick({1, 2, 3})};
    if (!OneIn(3)) lists[BERTH_PADS].resize(4);
    for (int64_t& pad : lists[BERTH_PADS]) pad = int64_t{Pick({0, 1, 2, 2, 3, 4})} - 1;
    if (lists.size() > BERTH_INPUT_DILATIONS && OneIn(5))
      lists[BERTH_INPUT_DILATIONS] = {Pick({1, 2}), Pick({2, 3})};
    const auto at = [&](size_t list, size_t index, int64_t fallback) {
      return lists[list].empty() ? fallback : lists[list][index];
    };
    const auto inputs = [&](size_t axis) {
      const int64_t least = (at(BERTH_WINDOW, axis, 1) - 1) * at(BERTH_DILATIONS, axis, 1) + 1 -
                            at(BERTH_PADS, axis, 0) - at(BERTH_PADS, 2 + axis, 0);
      return static_cast<uint32_t>(std::max<int64_t>(least, 1)) + Pick({0, 1, 4, 7});
    };
    Input(BERTH_UNARY_X, kF32, {Pick({1, 2}), inputs(0), inputs(1), channels});
    return Size(lists[BERTH_WINDOW]);
  }

  void Input(size_t operand, uint32_t type, std::initializer_list<uint32_t> dimensions) {
    const berth_role role = signature().operands[operand].role;
    const berth_tensor tensor = MakeTensor(type, dimensions);
    if (role == BERTH_ROLE_WEIGHTS || role == BERTH_ROLE_VECTOR) {
      command_.operands[operand] = case_.AddZeros(BERTH_SPACE_PARAMETER, tensor);
    } else if (role == BERTH_ROLE_ARRAY && OneIn(4)) {
      command_.operands[operand] = case_.AddZeros(BERTH_SPACE_CONSTANT, tensor);
    } else {
      command_.operands[operand] = case_.AddToWorkspace(tensor, BERTH_ROLE_ARRAY);
    }
  }

  berth_tensor& Result(size_t operand) { return command_.operands[operand].tensor; }
  const berth_op_signature& signature() const { return *berth_find_op(command_.op); }
  uint32_t EitherType() const { return variant_ % 2 == 0 ? kF32 : kI32; }
  uint32_t Below(size_t end) { return static_cast<uint32_t>(case_.random()() % end); }
  bool OneIn(size_t count) { return Below(count) == 0; }
  uint32_t Pick(std::initializer_list<uint32_t> among) {
    return among.begin()[Below(among.size())];
  }
  static uint32_t Size(const List& shape) {
    return static_cast<uint32_t>(
        std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  }

  OpCase& case_;
  Command command_;
  ShapeLetters open_;
  uint32_t type_;
  uint32_t variant_;
};

// One element of an input.
double Draw(const Command& command, size_t operand, size_t index, std::mt19937& random) {
  const auto within = [&](size_t most) {
    return static_cast<double>(random() % (2 * most + 1)) - static_cast<double>(most);
  };
  const auto is = [&](uint32_t op, size_t position) {
    return command.op == op && operand == position;
  };
  const uint32_t type = command.tensor(operand).type;
  const bool is_rare = random() % 8 == 0;
  if (is(BERTH_OP_TAKE, BERTH_TAKE_IDS) || is(BERTH_OP_RESIZE, BERTH_RESIZE_IDS)) {
    const double id = within(command.dimension(BERTH_UNARY_X, 1) + 1);
    return command.op == BERTH_OP_TAKE || is_rare ? id : std::abs(id);
  }
  if (is(BERTH_OP_DENSE_ATTENTION, BERTH_DENSE_MASK)) return within(1);
  if (is(BERTH_OP_DENSE_ATTENTION, BERTH_DENSE_BIAS) && is_rare) return -HUGE_VAL;
  if (is(BERTH_OP_CONVOLUTION, BERTH_CONVOLUTION_WEIGHT))
    return type == BERTH_TYPE_I8 ? std::min(within(128), 127.0) : within(15) / 256;
  if (is(BERTH_OP_CONVOLUTION, BERTH_CONVOLUTION_SCALES)) return is_rare ? 0x1p-10 : 0x1p-11;
  if (is(BERTH_OP_CONVOLUTION, BERTH_CONVOLUTION_QUANTIZATION))
    return index == 0 ? 0.0625 : std::abs(within(255));
  if (type == BERTH_TYPE_BOOL) return std::abs(within(1));
  if (type != kF32 && type != BERTH_TYPE_F16) {
    if (!is_rare) return within(random() % 2 == 0 ? 2 : 40);
    return type == BERTH_TYPE_I64 ? within(1U << 20) * 4099
                                  : std::clamp<double>(within(3) * 0x1p30, INT32_MIN, INT32_MAX);
  }
  if (command.op == BERTH_OP_CAST && is_rare) return within(4) * (type == kF32 ? 1e9 : 1e3);
  // A product of many must not overflow.
  return within(127) / (command.op == BERTH_OP_REDUCE ? 64 : 32);
}

void Store(uint32_t type, double value, MutableBytes element) {
  const auto real = static_cast<float>(value);
  if (CanEncode(type)) return EncodeRow(type, {&real, 1}, element.data());
  const auto whole = static_cast<int64_t>(value);
  std::memcpy(element.data(), &whole, element.size());
}

}  // namespace

bool IsGeneralOp(uint32_t op) { return Builder::RecipeOf(op) != nullptr; }

void AddGeneralCommand(OpCase& op_case, uint32_t op, uint32_t type, uint32_t variant) {
  op_case.commands().push_back(Builder(op_case, op, type, variant).Build());
  DrawGeneralInputs(op_case, op_case.commands().back(), /*parameters=*/true);
}

void DrawGeneralInputs(OpCase& op_case, const Command& command, bool parameters) {
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const berth_operand& operand = command.operands[i];
    if (!command.has(i) || (ResultMask(command.op) >> i & 1) != 0 ||
        (operand.space != BERTH_SPACE_WORKSPACE && !parameters))
      continue;
    const MutableBytes bytes = op_case.View<std::byte>(operand);
    const size_t width = FindElementType(operand.tensor.type)->block_bytes;
    for (size_t index = 0; index < bytes.size() / width; ++index) {
      Store(operand.tensor.type, Draw(command, i, index, op_case.random()),
            bytes.subspan(index * width, width));
    }
  }
}

}  // namespace berth
