// The general ops that move, convert or combine the elements of arrays.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/encoding.h"
#include "kernels/reference/functions.h"
#include "kernels/reference/general_ops.h"
#include "kernels/strided_view.h"
#include "kernels/tensor.h"

namespace berth::reference {
namespace {

// An operand of any type that is not quantized. A double holds each of its elements exactly.
class Elements {
 public:
  Elements(const Arrays& arrays, size_t operand)
      : data_(arrays.data[operand]), type_(arrays.command.tensor(operand).type) {}

  // 0 if the operand is absent.
  double operator[](size_t index) const {
    if (data_ == nullptr) return 0;
    if (type_ == BERTH_TYPE_F32) return Load<float>(index);
    if (type_ == BERTH_TYPE_I32) return Load<int32_t>(index);
    if (type_ == BERTH_TYPE_I64)
      return static_cast<double>(std::clamp<int64_t>(Load<int64_t>(index), INT32_MIN, INT32_MAX));
    if (type_ == BERTH_TYPE_I8) return Load<int8_t>(index);
    if (type_ == BERTH_TYPE_U8) return Load<uint8_t>(index);
    if (type_ == BERTH_TYPE_BOOL) return Load<uint8_t>(index) != 0 ? 1 : 0;
    float value = 0;
    DecodeRow(BERTH_TYPE_F16, data_ + index * sizeof(uint16_t), {&value, 1});
    return value;
  }

  void Set(size_t index, double value) const {
    const auto real = static_cast<float>(value);
    if (type_ == BERTH_TYPE_F32) return Store(index, real);
    if (type_ == BERTH_TYPE_F16)
      return EncodeRow(type_, {&real, 1}, data_ + index * sizeof(uint16_t));
    if (type_ == BERTH_TYPE_BOOL) return Store<uint8_t>(index, value != 0 ? 1 : 0);
    const auto whole = static_cast<int32_t>(
        std::isnan(value) ? 0 : std::clamp<double>(value, INT32_MIN, INT32_MAX));
    if (type_ == BERTH_TYPE_I32) return Store(index, whole);
    if (type_ == BERTH_TYPE_I64) return Store<int64_t>(index, whole);
    Store(index, static_cast<uint8_t>(whole));
  }

  bool is_integer() const { return type_ == BERTH_TYPE_I32; }

 private:
  // An i64 is aligned to 4 bytes only.
  template <typename T>
  T Load(size_t index) const {
    T value;
    std::memcpy(&value, data_ + index * sizeof(T), sizeof(T));
    return value;
  }
  template <typename T>
  void Store(size_t index, T value) const {
    std::memcpy(data_ + index * sizeof(T), &value, sizeof(T));
  }

  std::byte* data_;
  uint32_t type_;
};

double Apply(const Function& function, bool on_integers, double a, double b, double c = 0) {
  if (!on_integers) return function.OnReals(a, b, c);
  return function.OnIntegers(static_cast<int32_t>(a), static_cast<int32_t>(b),
                             static_cast<int32_t>(c));
}

// The elements along the middle axis of [o, n, i], at one index of the other two.
struct Line {
  // Of its `j`th element, in an operand whose middle axis has this length.
  size_t At(size_t j, size_t length) const { return (outer * length + j) * inner_count + inner; }

  size_t outer;
  size_t inner;
  size_t inner_count;
};

// Calls `visit` with each line of operand 1 and its elements.
template <typename Visit>
void ForEachLine(const Arrays& arrays, const Visit& visit) {
  const berth_tensor& tensor = arrays.command.tensor(BERTH_UNARY_X);
  const Elements x(arrays, BERTH_UNARY_X);
  std::vector<double> values(tensor.dimensions[1]);
  for (size_t outer = 0; outer < tensor.dimensions[0]; ++outer) {
    for (size_t inner = 0; inner < tensor.dimensions[2]; ++inner) {
      const Line line = {outer, inner, tensor.dimensions[2]};
      for (size_t j = 0; j < values.size(); ++j) values[j] = x[line.At(j, values.size())];
      visit(line, std::span<const double>(values));
    }
  }
}

}  // namespace

void Elementwise(const Arrays& arrays) {
  const Command& command = arrays.command;
  const Function function = {static_cast<uint32_t>(command.attributes[BERTH_FUNCTION]),
                             static_cast<float>(command.attributes[BERTH_ALPHA]),
                             static_cast<float>(command.attributes[BERTH_BETA])};
  const std::array inputs = {Elements(arrays, 1), Elements(arrays, 2), Elements(arrays, 3)};
  const std::array views = {StridedView::Of(command, 1), StridedView::Of(command, 2),
                            StridedView::Of(command, 3)};
  const Elements out(arrays, BERTH_ELEMENTWISE_OUT);
  const size_t arity = berth_find_function(function.id)->arity;
  for (int64_t index = 0, size = views[0].size(); index < size; ++index) {
    std::array<double, 3> values{};
    for (size_t i = 0; i < arity; ++i) values[i] = inputs[i][views[i].OffsetOf(index)];
    out.Set(index,
            Apply(function, inputs[arity - 1].is_integer(), values[0], values[1], values[2]));
  }
}

void Copy(const Arrays& arrays) {
  const StridedView from = StridedView::Of(arrays.command, BERTH_UNARY_X);
  const StridedView to = StridedView::Of(arrays.command, BERTH_UNARY_OUT);
  const Elements x(arrays, BERTH_UNARY_X);
  const Elements out(arrays, BERTH_UNARY_OUT);
  for (int64_t index = 0, size = from.size(); index < size; ++index)
    out.Set(to.OffsetOf(index), x[from.OffsetOf(index)]);
}

void Cast(const Arrays& arrays) {
  const Elements x(arrays, BERTH_UNARY_X);
  const Elements out(arrays, BERTH_UNARY_OUT);
  for (size_t i = 0, size = ElementCount(arrays.command.tensor(BERTH_UNARY_X)); i < size; ++i)
    out.Set(i, x[i]);
}

void Take(const Arrays& arrays) {
  const std::span ids(arrays.Of<const int32_t>(BERTH_TAKE_IDS),
                      arrays.command.dimension(BERTH_TAKE_IDS, 0));
  const Elements out(arrays, BERTH_TAKE_OUT);
  ForEachLine(arrays, [&](const Line& line, std::span<const double> x) {
    for (size_t j = 0; j < ids.size(); ++j) {
      const auto id = static_cast<size_t>(ids[j] < 0 ? ids[j] + std::ssize(x) : ids[j]);
      out.Set(line.At(j, ids.size()), id < x.size() ? x[id] : 0);
    }
  });
}

void Reduce(const Arrays& arrays) {
  // By BERTH_REDUCTION_* value.
  constexpr std::array<uint32_t, 5> kFunctions = {BERTH_FUNCTION_ADD, BERTH_FUNCTION_ADD,
                                                  BERTH_FUNCTION_MULTIPLY, BERTH_FUNCTION_MINIMUM,
                                                  BERTH_FUNCTION_MAXIMUM};
  const auto reduction = static_cast<size_t>(arrays.command.attributes[0]);
  const Elements out(arrays, BERTH_UNARY_OUT);
  ForEachLine(arrays, [&](const Line& line, std::span<const double> x) {
    double result = x[0];
    for (const double next : x.subspan(1))
      result = Apply({kFunctions[reduction]}, out.is_integer(), result, next);
    if (reduction == BERTH_REDUCTION_MEAN) result /= static_cast<double>(x.size());
    out.Set(line.At(0, 1), result);
  });
}

void Softmax(const Arrays& arrays) {
  const bool takes_log = arrays.command.attributes[0] != 0;
  const Elements out(arrays, BERTH_UNARY_OUT);
  ForEachLine(arrays, [&](const Line& line, std::span<const double> x) {
    const double highest = std::ranges::max(x);
    double total = 0;
    for (const double value : x) total += std::exp(value - highest);
    for (size_t j = 0; j < x.size(); ++j) {
      out.Set(line.At(j, x.size()),
              takes_log ? x[j] - highest - std::log(total) : std::exp(x[j] - highest) / total);
    }
  });
}

void TopK(const Arrays& arrays) {
  const bool keeps_lowest = arrays.command.attributes[0] != 0;
  const size_t count = arrays.command.dimension(BERTH_TOP_VALUES, 1);
  const auto is_below = [](double a, double b) {
    return a < b || (!std::isnan(a) && std::isnan(b));
  };
  ForEachLine(arrays, [&](const Line& line, std::span<const double> x) {
    std::vector<int32_t> order(x.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int32_t i, int32_t j) {
      return keeps_lowest ? is_below(x[i], x[j]) : is_below(x[j], x[i]);
    });
    for (size_t j = 0; j < count; ++j) {
      Elements(arrays, BERTH_TOP_VALUES).Set(line.At(j, count), x[order[j]]);
      arrays.Of<int32_t>(BERTH_TOP_INDICES)[line.At(j, count)] = order[j];
    }
  });
}

void Resize(const Arrays& arrays) {
  const size_t length = arrays.command.dimension(BERTH_RESIZE_IDS, 0);
  const size_t taps = arrays.command.dimension(BERTH_RESIZE_IDS, 1);
  ForEachLine(arrays, [&](const Line& line, std::span<const double> x) {
    for (size_t j = 0; j < length; ++j) {
      double sum = 0;
      for (size_t tap = j * taps; tap < (j + 1) * taps; ++tap) {
        const uint32_t id = arrays.Of<const uint32_t>(BERTH_RESIZE_IDS)[tap];
        if (id < x.size()) sum += arrays.Of(BERTH_RESIZE_WEIGHTS)[tap] * x[id];
      }
      arrays.Of(BERTH_RESIZE_OUT)[line.At(j, length)] = static_cast<float>(sum);
    }
  });
}

}  // namespace berth::reference
