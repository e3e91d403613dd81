// store_kv, and the ops that do its two jobs apart: rotate_heads and store_entries.

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"
#include "kernels/encoding.h"
#include "kernels/state_tables.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/store_kv.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// Turns the elements i and i + half of `out`. `sign` is -1 to turn them back.
HWY_INLINE void RotateHalves(const float* rotation, size_t half, float sign, float* out) {
  for (size_t i = 0; i < half; i += kLanes) {
    const size_t left = half - i;
    const Floats cosine = LoadUpTo(rotation + i, left);
    const Floats sine = hn::Mul(LoadUpTo(rotation + half + i, left), hn::Set(kFloats, sign));
    const Floats first = LoadUpTo(out + i, left);
    const Floats second = LoadUpTo(out + half + i, left);
    StoreUpTo(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), out + i, left);
    StoreUpTo(hn::MulAdd(first, sine, hn::Mul(second, cosine)), out + half + i, left);
  }
}

// Normalizes and rotates one head, as far as the command asks. Either may be null.
void PrepareHead(const float* x, size_t length, const float* norm, float epsilon,
                 const float* rotation, float* out) {
  if (norm != nullptr) {
    Normalize(x, length, norm, /*bias=*/nullptr, epsilon, /*centre=*/false, out);
  } else {
    std::copy_n(x, length, out);
  }
  if (rotation != nullptr) RotateHalves(rotation, length / 2, /*sign=*/1, out);
}

void RotateRows(const Call& call) {
  const Command& command = call.command;
  const size_t heads = command.dimension(BERTH_ROTATE_X, 1);
  const size_t width = command.dimension(BERTH_ROTATE_X, 2);
  const float* rotations = call.Find(BERTH_ROTATE_ROTATION);
  const size_t half = rotations != nullptr ? command.dimension(BERTH_ROTATE_ROTATION, 1) / 2 : 0;
  const float sign = command.attributes[BERTH_INVERSE] != 0 ? -1 : 1;
  call.ForEachRow([&](size_t row) HWY_ATTR {
    const float* rotation = rotations + row * 2 * half;
    for (size_t at = row * heads * width; at < (row + 1) * heads * width; at += width) {
      float* out = call.Find<float>(BERTH_ROTATE_OUT) + at;
      PrepareHead(call.Find(BERTH_ROTATE_X) + at, width, call.Find(BERTH_ROTATE_NORM),
                  static_cast<float>(command.attributes[BERTH_EPSILON]), nullptr, out);
      out += static_cast<size_t>(command.attributes[BERTH_FIRST_ROTATED]);
      if (command.attributes[BERTH_ADJACENT] == 0) {
        RotateHalves(rotation, half, sign, out);
        continue;
      }
      for (size_t i = 0; i < half; ++i, out += 2) {
        const float sine = sign * rotation[half + i];
        const float first = out[0];
        out[0] = first * rotation[i] - out[1] * sine;
        out[1] = first * sine + out[1] * rotation[i];
      }
    }
  });
}

// Both write whole vectors.
HWY_INLINE void StoreNarrowed(Floats values, float* to) { hn::StoreU(values, kFloats, to); }

HWY_INLINE void StoreNarrowed(Floats values, hwy::float16_t* to) {
  const hn::Rebind<hwy::float16_t, FloatTag> narrow;
  // Only finite values saturate.
  const Floats limit = hn::Set(kFloats, kLargestHalf);
  values = hn::IfThenElse(hn::And(hn::Gt(hn::Abs(values), limit), hn::IsFinite(values)),
                          hn::CopySignToAbs(limit, values), values);
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, to);
}

// Quantizes up to a block of `x`. If a value is not finite, the scale is a NaN.
HWY_INLINE void StoreBlock(const float* x, size_t count, int8_t* to, size_t stride, int8_t* scale) {
  const Floats limit = hn::Set(kFloats, kLargestHalf);
  Floats largest = hn::Zero(kFloats);
  bool is_finite = true;
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats values = LoadUpTo(x + i, count - i);
    is_finite = is_finite && hn::AllTrue(kFloats, hn::IsFinite(values));
    largest = hn::Max(largest, hn::Min(hn::Abs(values), limit));
  }
  const float step = hn::ReduceMax(kFloats, largest) / 127;
  const hwy::float16_t half =
      is_finite ? hwy::F16FromF32(step) : hwy::BitCastScalar<hwy::float16_t>(uint16_t{0x7E00});
  std::memcpy(scale, &half, sizeof(half));
  const Floats inverse = hn::Set(kFloats, std::isnormal(step) ? 1 / step : 0);
  HWY_ALIGN std::array<int32_t, kBlockLength> levels;
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats values = hn::Clamp(LoadUpTo(x + i, count - i), hn::Neg(limit), limit);
    hn::Store(hn::NearestInt(hn::Mul(values, inverse)), kInts, &levels[i]);
  }
  for (size_t i = 0; i < count; ++i) to[i * stride] = static_cast<int8_t>(levels[i]);
}

template <typename Element>
void Store(const Call& call) {
  // Rows of keys are cache lines that two threads should not share.
  constexpr size_t kRowsPerTask = 64;
  const Command& command = call.command;
  const PageTable table(command, call.bindings.regions, call.bindings.kv_page_counts);
  const KvLayout layout(command.tensor(BERTH_STORE_KV));
  const size_t groups = command.dimension(BERTH_STORE_QUERIES, 1);
  const size_t members = command.dimension(BERTH_STORE_QUERIES, 2);
  const size_t width = command.dimension(BERTH_STORE_QUERIES, 3);
  const auto epsilon = static_cast<float>(command.attributes[0]);
  const float* rotations = call.Find(BERTH_STORE_ROTATION);
  auto* pages = call.Find<Element>(BERTH_STORE_KV);

  const auto store = [&](size_t row, size_t group, float* key) HWY_ATTR {
    const size_t length = table.Length(row);
    if (length == 0) return;
    const float* heads = call.Find(BERTH_STORE_QKV) + row * groups * (members + 2) * width;
    const float* rotation = rotations != nullptr ? rotations + row * width : nullptr;
    for (size_t head = group * members; head < (group + 1) * members; ++head) {
      PrepareHead(heads + head * width, width, call.Find(BERTH_STORE_QUERY_NORM), epsilon, rotation,
                  call.Find<float>(BERTH_STORE_QUERIES) + (row * groups * members + head) * width);
    }
    PrepareHead(heads + (groups * members + group) * width, width, call.Find(BERTH_STORE_KEY_NORM),
                epsilon, rotation, key);
    const float* value = heads + (groups * (members + 1) + group) * width;

    const size_t page = table.Page(row, length - 1);
    const size_t slot = (length - 1) % table.page_length();
    Element* keys = pages + layout.KeysAt(page, group);
    Element* values = pages + layout.ValuesAt(page, group);
    if constexpr (std::is_same_v<Element, int8_t>) {
      for (size_t i = 0; i < width; i += kBlockLength) {
        const size_t count = std::min(kBlockLength, width - i);
        const size_t scale = layout.ScaleAt(i, slot);
        StoreBlock(key + i, count, keys + i * layout.key_stride + slot, layout.key_stride,
                   keys + layout.keys_size + scale);
        StoreBlock(value + i, count, values + slot * layout.value_stride + i, 1,
                   values + layout.values_size + scale);
      }
    } else {
      for (size_t i = 0; i < width; i += kLanes) {
        StoreNarrowed(LoadUpTo(value + i, width - i), values + slot * layout.value_stride + i);
        std::array<Element, kLanes> narrowed;
        StoreNarrowed(LoadUpTo(key + i, width - i), narrowed.data());
        for (size_t j = 0; j < std::min(kLanes, width - i); ++j)
          keys[(i + j) * layout.key_stride + slot] = narrowed[j];
      }
    }
  };

  const size_t scratch_bytes = StoreKvScratchBytesPerThread(command);
  const size_t spans = DivideRoundingUp(call.rows, kRowsPerTask);
  call.pool.Run(groups * spans, [&](size_t task, size_t thread) HWY_ATTR {
    auto* key = reinterpret_cast<float*>(call.bindings.scratch + thread * scratch_bytes);
    const size_t first = task % spans * kRowsPerTask;
    for (size_t row = first; row < std::min(first + kRowsPerTask, call.rows); ++row) {
      store(row, task / spans, key);
    }
  });
}

}  // namespace

template <typename Element>
void StoreEntriesAs(const Call& call) {
  const berth_tensor& page = call.command.tensor(BERTH_STATE);
  const EntryTable table(call.command, call.bindings.regions, call.bindings.kv_page_counts,
                         BERTH_STATE_TABLE, call.command.attributes[0]);
  const size_t width = RowLength(page);
  const size_t rows = call.command.dimension(BERTH_STATE_X, 0);
  std::copy_n(call.Find<const int32_t>(BERTH_STATE_POSITIONS), rows,
              call.Find<int32_t>(BERTH_ENTRIES_OUT));
  for (size_t row = 0; row < rows; ++row) {
    const std::optional place = table.Destination(row);
    if (!place) continue;
    Element* entry = call.Find<Element>(BERTH_STATE) + place->page * StatePageSize(page) +
                     place->slot * StateStride(page);
    for (size_t i = 0; i < width; i += kLanes)
      StoreNarrowed(LoadUpTo(call.Find(BERTH_STATE_X) + row * width + i, width - i), entry + i);
  }
}

void StoreAllEntries(const Call& call) {
  KernelType(call.command) == BERTH_TYPE_F16 ? StoreEntriesAs<hwy::float16_t>(call)
                                             : StoreEntriesAs<float>(call);
}

void StoreRows(const Call& call) {
  if (call.command.tensor(BERTH_STORE_KV).type == BERTH_TYPE_F16) {
    Store<hwy::float16_t>(call);
  } else if (call.command.tensor(BERTH_STORE_KV).type == BERTH_TYPE_Q8_0) {
    Store<int8_t>(call);
  } else {
    Store<float>(call);
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(StoreRows);
HWY_EXPORT(RotateRows);
HWY_EXPORT(StoreAllEntries);

void StoreKv(const Call& call) { HWY_DYNAMIC_DISPATCH(StoreRows)(call); }

void RotateHeads(const Call& call) { HWY_DYNAMIC_DISPATCH(RotateRows)(call); }

void StoreEntries(const Call& call) { HWY_DYNAMIC_DISPATCH(StoreAllEntries)(call); }

uint64_t StoreKvScratchBytesPerThread(const Command& command) {
  return RoundUp(command.dimension(BERTH_STORE_KV, 2) * sizeof(float), kAlignment);
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
