// Ports as callers see them: with shapes that a driver's tensor may be unable to hold.

#ifndef BERTH_CALBIN_PORTS_H_
#define BERTH_CALBIN_PORTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/manifest.pb.h"

namespace berth {

inline constexpr size_t kMaxPortRank = 8;

// Empty for a scalar. A port's padded axis is one of these.
std::vector<uint32_t> ShapeOf(const manifest::Port& port);

// CheckTensor(), for a rank of 0 to kMaxPortRank.
absl::Status CheckShape(uint32_t type, std::span<const uint32_t> shape);

// Needs a type and a shape that pass CheckShape().
uint64_t ShapeBytes(uint32_t type, std::span<const uint32_t> shape);

// "f32[1,3,8,224,224]". Takes any type and shape.
std::string Describe(uint32_t type, std::span<const uint32_t> shape);

}  // namespace berth

#endif  // BERTH_CALBIN_PORTS_H_
