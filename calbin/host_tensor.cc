#include "calbin/host_tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/bytes.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/ports.h"
#include "kernels/named_tensor.h"

namespace berth {
namespace {

template <typename Stored>
std::vector<int64_t> Widen(Bytes bytes) {
  const std::span values = ViewAs<Stored>(bytes);
  return {values.begin(), values.end()};
}

// A NaN and an infinity have every bit of the exponent set. It counts, so that it is vectorized.
template <typename Bits>
bool NoneHasAll(Bits exponent, Bytes bytes) {
  return std::ranges::count_if(ViewAs<Bits>(bytes),
                               [=](Bits bits) { return (bits & exponent) == exponent; }) == 0;
}

struct IntegerType {
  uint32_t id;
  int64_t least;
  int64_t most;
  std::vector<int64_t> (*widen)(Bytes);
};

constexpr auto kIntegerTypes = std::to_array<IntegerType>({
    {BERTH_TYPE_I64, INT32_MIN, INT32_MAX, Widen<int64_t>},
    {BERTH_TYPE_I32, INT32_MIN, INT32_MAX, Widen<int32_t>},
    {BERTH_TYPE_I8, INT8_MIN, INT8_MAX, Widen<int8_t>},
    {BERTH_TYPE_U8, 0, UINT8_MAX, Widen<uint8_t>},
    {BERTH_TYPE_BOOL, 0, 1, Widen<uint8_t>},
});

const IntegerType* FindIntegerType(uint32_t id) {
  const auto* found = std::ranges::find(kIntegerTypes, id, &IntegerType::id);
  return found != kIntegerTypes.end() ? found : nullptr;
}

}  // namespace

absl::StatusOr<HostTensor> HostTensor::Named(std::string name, std::string_view type_name,
                                             std::span<const uint32_t> shape, std::string bytes) {
  const uint32_t type = TensorNamed(type_name, {}).type;
  if (type == 0)
    return Invalid("input ", Quoted(name), " has the unknown type ", Quoted(type_name));
  return HostTensor{std::move(name), type, {shape.begin(), shape.end()}, std::move(bytes)};
}

absl::Status HostTensor::Check() const {
  const std::string label = "input " + Quoted(name);
  BERTH_RETURN_IF_ERROR(Annotate(CheckShape(type, shape), label));
  if (bytes.size() == ShapeBytes(type, shape)) return absl::OkStatus();
  return Invalid(label, " has ", bytes.size(), " bytes, and ", Describe(type, shape), " has ",
                 ShapeBytes(type, shape));
}

std::string_view HostTensor::type_name() const { return FindElementType(type)->name; }

bool HostTensor::IsFinite() const {
  if (type == BERTH_TYPE_F32) return NoneHasAll<uint32_t>(0x7F800000, AsBytes(bytes));
  if (type == BERTH_TYPE_BF16) return NoneHasAll<uint16_t>(0x7F80, AsBytes(bytes));
  return type != BERTH_TYPE_F16 || NoneHasAll<uint16_t>(0x7C00, AsBytes(bytes));
}

bool HostTensor::HasNan() const {
  // Without its sign, a NaN's bits are above those of infinity.
  const auto exceeds = [&]<typename Bits>(Bits infinity) {
    return std::ranges::any_of(ViewAs<Bits>(AsBytes(bytes)), [&](Bits bits) {
      return (bits & std::numeric_limits<Bits>::max() >> 1) > infinity;
    });
  };
  if (type == BERTH_TYPE_F32) return exceeds(uint32_t{0x7F800000});
  if (type == BERTH_TYPE_BF16) return exceeds(uint16_t{0x7F80});
  return type == BERTH_TYPE_F16 && exceeds(uint16_t{0x7C00});
}

std::vector<int64_t> HostTensor::Integers() const {
  return FindIntegerType(type)->widen(AsBytes(bytes));
}

bool IsIntegerType(uint32_t type) { return FindIntegerType(type) != nullptr; }

absl::StatusOr<std::string> PackIntegers(std::span<const int64_t> values, uint32_t type) {
  const IntegerType& range = *FindIntegerType(type);
  const size_t width = FindElementType(type)->block_bytes;
  std::string bytes(values.size() * width, '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < range.least || values[i] > range.most)
      return Invalid("it holds ", values[i], ", and must hold ", range.least, " to ", range.most);
    std::memcpy(&bytes[i * width], &values[i], width);  // Hosts are little-endian.
  }
  return bytes;
}

}  // namespace berth
