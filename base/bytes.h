// Views of memory as bytes.

#ifndef BERTH_BASE_BYTES_H_
#define BERTH_BASE_BYTES_H_

#include <bit>
#include <cstddef>
#include <span>

namespace berth {

static_assert(std::endian::native == std::endian::little, "Files are read in place.");

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

template <typename Container>
Bytes AsBytes(const Container& container) {
  return std::as_bytes(std::span(container));
}

template <typename Container>
MutableBytes AsMutableBytes(Container& container) {
  return std::as_writable_bytes(std::span(container));
}

// `bytes` must be aligned for T.
template <typename T>
std::span<const T> ViewAs(Bytes bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <typename T>
std::span<T> MutableViewAs(MutableBytes bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace berth

#endif  // BERTH_BASE_BYTES_H_
