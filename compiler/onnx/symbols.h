// Runs a graph on symbols in place of numbers, to prove that two programs compute the same thing.
//
// A symbol is a hash of the expression that gives an element, down to the elements of the inputs.
// Reshapes and copies only move symbols, so graphs for different shapes can be compared. Known
// numbers, such as the zeros of padding, are computed with. Two rules make masks work: zero times
// anything is zero, and attention ignores a key whose bias is -10000 or less.

#ifndef BERTH_COMPILER_ONNX_SYMBOLS_H_
#define BERTH_COMPILER_ONNX_SYMBOLS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/graph.h"

namespace berth::onnx_import {

// Of one value.
inline constexpr int64_t kMaxSymbols = int64_t{1} << 27;

// A known number is the 32 bits of its f32 or i32, so 0 is zero.
using Symbol = uint64_t;
using Symbols = std::vector<Symbol>;

// A symbol that is no known number, and differs for each pair.
inline Symbol Mix(uint64_t a, uint64_t b) {
  uint64_t bits = (a + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 31 ^ b) * 0x94D049BB133111EB;
  return (bits ^ bits >> 29) | uint64_t{1} << 63;
}

// Takes the elements of each input port, and gives those of each output port. The graph has been
// through FoldConstants(), and not through FuseEpilogues(). Fails if a value is very large.
absl::StatusOr<std::vector<Symbols>> RunOnSymbols(const Graph& graph, std::vector<Symbols> inputs);

}  // namespace berth::onnx_import

#endif  // BERTH_COMPILER_ONNX_SYMBOLS_H_
