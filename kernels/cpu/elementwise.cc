// elementwise, copy and cast. The first two move i32 elements as if they were floats.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/cpu/function.h"
#include "kernels/cpu/general_ops.h"
#include "kernels/encoding.h"
#include "kernels/strided_view.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

// So many elements of each operand stay in the L1 cache.
constexpr size_t kRun = 1024;

// Drops the axes of length 1, and joins neighbours along which every view moves evenly.
void Simplify(std::span<StridedView> views) {
  size_t rank = 0;
  for (size_t axis = 0; axis < views[0].rank; ++axis) {
    const int64_t extent = views[0].shape[axis];
    if (extent == 1) continue;
    const bool joins = rank > 0 && std::ranges::all_of(views, [&](const StridedView& view) {
                         return view.strides[rank - 1] == view.strides[axis] * extent;
                       });
    if (!joins) ++rank;
    for (StridedView& view : views) {
      view.shape[rank - 1] = joins ? view.shape[rank - 1] * extent : extent;
      view.strides[rank - 1] = view.strides[axis];
    }
  }
  for (StridedView& view : views) view.rank = std::max<size_t>(rank, 1);
}

// Calls `visit(offset, done, length)` for each run along the last axis among `count` elements.
template <typename Visit>
void ForEachRun(const StridedView& view, size_t first, size_t count, const Visit& visit) {
  const auto width = static_cast<size_t>(view.shape[view.rank - 1]);
  for (size_t done = 0, column = first % width; done < count; column = 0) {
    const size_t length = std::min(count - done, width - column);
    visit(view.OffsetOf(static_cast<int64_t>(first + done)), done, length);
    done += length;
  }
}

void CopyRun(const float* from, int64_t from_stride, size_t count, float* to, int64_t to_stride) {
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * sizeof(float));
  } else if (from_stride == 0 && to_stride == 1) {
    std::fill_n(to, count, *from);
  } else {
    for (int64_t i = 0; std::cmp_less(i, count); ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// `count` elements of a view from the `first`th on: where they lie, or else copied to `room`.
const float* Read(const float* x, const StridedView& view, size_t first, size_t count,
                  float* room) {
  const int64_t stride = view.strides[view.rank - 1];
  const float* result = room;
  ForEachRun(view, first, count, [&](int64_t offset, size_t done, size_t length) {
    if (length == count && stride == 1) {
      result = x + offset;
    } else {
      CopyRun(x + offset, stride, length, room + done, 1);
    }
  });
  return result;
}

// `b` is null for a function of one operand.
void ApplyToIntegers(const reference::Function& function, const float* a, const float* b,
                     size_t count, float* out) {
  for (size_t i = 0; i < count; ++i) {
    out[i] = std::bit_cast<float>(function.OnIntegers(
        std::bit_cast<int32_t>(a[i]), b != nullptr ? std::bit_cast<int32_t>(b[i]) : 0));
  }
}

// A copy in which `x` is contiguous along `axis`, and `out` along the last.
void CopyTransposed(const Call& call, StridedView from, StridedView to, size_t axis) {
  constexpr int64_t kSide = 32;
  const size_t last = from.rank - 1;
  const int64_t rows = from.shape[last];
  const int64_t columns = from.shape[axis];
  // The views are made to count blocks.
  const int64_t x_stride = from.strides[last];
  const int64_t out_stride = to.strides[axis];
  int64_t inner_blocks = 1;
  for (StridedView* view : {&from, &to}) {
    for (const size_t blocked : {axis, last}) {
      view->shape[blocked] = DivideRoundingUp(view->shape[blocked], kSide);
      view->strides[blocked] *= kSide;
    }
  }
  for (size_t inner = axis + 1; inner <= last; ++inner) inner_blocks *= from.shape[inner];
  const auto transpose = VectorLoops::Current().transpose;
  ForEachRange(call, from.size(), std::min(rows, kSide) * std::min(columns, kSide),
               [&](size_t first, size_t end, size_t /*thread*/) {
                 for (auto block = static_cast<int64_t>(first); std::cmp_less(block, end);
                      ++block) {
                   const int64_t row = block % from.shape[last] * kSide;
                   const int64_t column = block / inner_blocks % from.shape[axis] * kSide;
                   transpose(call.Find(BERTH_UNARY_X) + from.OffsetOf(block), x_stride,
                             std::min(kSide, rows - row), std::min(kSide, columns - column),
                             call.Find<float>(BERTH_UNARY_OUT) + to.OffsetOf(block), out_stride);
                 }
               });
}

// How cast reads and writes one type. A double holds any element exactly.
struct Codec {
  uint32_t type;
  void (*read)(const std::byte* from, std::span<double> values);
  void (*write)(std::span<const double> values, std::byte* to);
};

// An i64 is aligned to 4 bytes only.
template <typename T, auto kConvert>
void ReadAll(const std::byte* from, std::span<double> values) {
  for (double& value : values) {
    T element;
    std::memcpy(&element, from, sizeof(T));
    value = kConvert(element);
    from += sizeof(T);
  }
}

template <typename T, auto kConvert>
void WriteAll(std::span<const double> values, std::byte* to) {
  for (const double value : values) {
    const auto element = static_cast<T>(kConvert(value));
    std::memcpy(to, &element, sizeof(T));
    to += sizeof(T);
  }
}

constexpr auto kSame = [](auto value) { return value; };
constexpr auto kIsSet = [](auto value) { return value != 0 ? 1 : 0; };
constexpr auto kToWhole = [](auto element) {
  const auto value = static_cast<double>(element);
  return std::isnan(value) ? 0
                           : static_cast<int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
};
constexpr auto kFromHalf = [](uint16_t bits) {
  float value = 0;
  DecodeRow(BERTH_TYPE_F16, reinterpret_cast<const std::byte*>(&bits), {&value, 1});
  return value;
};
constexpr auto kToHalf = [](double value) {
  const auto real = static_cast<float>(value);
  uint16_t bits = 0;
  EncodeRow(BERTH_TYPE_F16, {&real, 1}, reinterpret_cast<std::byte*>(&bits));
  return bits;
};
constexpr auto kCodecs = std::to_array<Codec>({
    {BERTH_TYPE_F32, ReadAll<float, kSame>, WriteAll<float, kSame>},
    {BERTH_TYPE_F16, ReadAll<uint16_t, kFromHalf>, WriteAll<uint16_t, kToHalf>},
    {BERTH_TYPE_I32, ReadAll<int32_t, kSame>, WriteAll<int32_t, kToWhole>},
    {BERTH_TYPE_I64, ReadAll<int64_t, kToWhole>, WriteAll<int64_t, kToWhole>},
    {BERTH_TYPE_I8, ReadAll<int8_t, kSame>, WriteAll<uint8_t, kToWhole>},
    {BERTH_TYPE_U8, ReadAll<uint8_t, kSame>, WriteAll<uint8_t, kToWhole>},
    {BERTH_TYPE_BOOL, ReadAll<uint8_t, kIsSet>, WriteAll<uint8_t, kIsSet>},
});

}  // namespace

void Elementwise(const Call& call) {
  const Command& command = call.command;
  const RealFunction function(command);
  const uint32_t id = function.scalar().id;
  const size_t arity = berth_find_function(id)->arity;
  std::array<StridedView, 3> views;
  for (size_t i = 0; i < arity; ++i) {
    views[i] = StridedView::Of(command, 1 + i);
    Simplify({&views[i], 1});
  }
  const bool takes_reals = command.tensor(BERTH_ELEMENTWISE_A).type == BERTH_TYPE_F32;
  const bool is_bitwise =
      id == BERTH_FUNCTION_BIT_AND || id == BERTH_FUNCTION_BIT_OR || id == BERTH_FUNCTION_BIT_XOR;
  ForEachRange(call, views[0].size(), 1, [&](size_t first, size_t end, size_t /*thread*/) {
    alignas(kAlignment) std::array<std::array<float, kRun>, 3> room;
    for (; first < end; first += kRun) {
      const size_t count = std::min(kRun, end - first);
      std::array<const float*, 3> inputs{};
      for (size_t i = 0; i < arity; ++i)
        inputs[i] = Read(call.Find(1 + i), views[i], first, count, room[i].data());
      float* out = call.Find<float>(BERTH_ELEMENTWISE_OUT) + first;
      if (id == BERTH_FUNCTION_IDENTITY) {
        CopyRun(inputs[0], 1, count, out, 1);
      } else if (id == BERTH_FUNCTION_SELECT) {
        VectorLoops::Current().select(inputs[0], inputs[1], inputs[2], count, out);
      } else if (takes_reals || is_bitwise) {
        function.Apply(inputs[0], inputs[1], count, out);
      } else {
        ApplyToIntegers(function.scalar(), inputs[0], inputs[1], count, out);
      }
    }
  });
}

void Copy(const Call& call) {
  std::array views = {StridedView::Of(call.command, BERTH_UNARY_X),
                      StridedView::Of(call.command, BERTH_UNARY_OUT)};
  Simplify(views);
  const StridedView& from = views[0];
  const StridedView& to = views[1];
  const size_t last = from.rank - 1;
  for (size_t axis = 0; axis < last && to.strides[last] == 1 && from.strides[last] != 1; ++axis) {
    if (from.strides[axis] == 1) return CopyTransposed(call, from, to, axis);
  }
  ForEachRange(call, from.size(), 1, [&](size_t first, size_t end, size_t /*thread*/) {
    ForEachRun(from, first, end - first, [&](int64_t offset, size_t done, size_t length) {
      CopyRun(call.Find(BERTH_UNARY_X) + offset, from.strides[last], length,
              call.Find<float>(BERTH_UNARY_OUT) + to.OffsetOf(static_cast<int64_t>(first + done)),
              to.strides[last]);
    });
  });
}

void Cast(const Call& call) {
  const ElementType& from = *FindElementType(call.command.tensor(BERTH_UNARY_X).type);
  const ElementType& to = *FindElementType(call.command.tensor(BERTH_UNARY_OUT).type);
  const auto read = std::ranges::find(kCodecs, from.id, &Codec::type)->read;
  const auto write = std::ranges::find(kCodecs, to.id, &Codec::type)->write;
  const size_t count = ElementCount(call.command.tensor(BERTH_UNARY_X));
  ForEachRange(call, count, 1, [&](size_t first, size_t end, size_t /*thread*/) {
    std::array<double, kRun> room;
    for (; first < end; first += kRun) {
      const std::span values(room.data(), std::min(kRun, end - first));
      read(call.Find<const std::byte>(BERTH_UNARY_X) + first * from.block_bytes, values);
      write(values, call.Find<std::byte>(BERTH_UNARY_OUT) + first * to.block_bytes);
    }
  });
}

}  // namespace berth::cpu
