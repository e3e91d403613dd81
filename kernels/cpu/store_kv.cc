// store_kv.

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"
#include "kernels/encoding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/store_kv.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// Normalizes and rotates one head, as far as the command asks. Either may be null.
void PrepareHead(const float* x, size_t length, const float* norm, float epsilon,
                 const float* rotation, float* out) {
  if (norm != nullptr) {
    Normalize(x, length, norm, /*bias=*/nullptr, epsilon, /*centre=*/false, out);
  } else {
    std::copy_n(x, length, out);
  }
  const size_t half = rotation != nullptr ? length / 2 : 0;
  for (size_t i = 0; i < half; i += kLanes) {
    const size_t left = half - i;
    const Floats cosine = LoadUpTo(rotation + i, left);
    const Floats sine = LoadUpTo(rotation + half + i, left);
    const Floats first = LoadUpTo(out + i, left);
    const Floats second = LoadUpTo(out + half + i, left);
    StoreUpTo(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), out + i, left);
    StoreUpTo(hn::MulAdd(first, sine, hn::Mul(second, cosine)), out + half + i, left);
  }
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

template <typename Element>
void Store(const Call& call) {
  // Rows of keys are cache lines that two threads should not share.
  constexpr size_t kRowsPerTask = 64;
  const Command& command = call.command;
  const PageTable table(command, call.bindings.regions, call.bindings.kv_page_count);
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
    Element* keys = pages + layout.KeysAt(page, group) + slot;
    Element* values = pages + layout.ValuesAt(page, group) + slot * layout.value_stride;
    for (size_t i = 0; i < width; i += kLanes) {
      StoreNarrowed(LoadUpTo(value + i, width - i), values + i);
      std::array<Element, kLanes> narrowed;
      StoreNarrowed(LoadUpTo(key + i, width - i), narrowed.data());
      for (size_t j = 0; j < std::min(kLanes, width - i); ++j) {
        keys[(i + j) * layout.key_stride] = narrowed[j];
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

void StoreRows(const Call& call) {
  if (call.command.tensor(BERTH_STORE_KV).type == BERTH_TYPE_F16) {
    Store<hwy::float16_t>(call);
  } else {
    Store<float>(call);
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(StoreRows);

void StoreKv(const Call& call) { HWY_DYNAMIC_DISPATCH(StoreRows)(call); }

uint64_t StoreKvScratchBytesPerThread(const Command& command) {
  return RoundUp(command.dimension(BERTH_STORE_KV, 2) * sizeof(float), kAlignment);
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
