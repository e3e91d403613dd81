#ifndef BERTH_KERNELS_CPU_LEVEL_WORDS_H_
#define BERTH_KERNELS_CPU_LEVEL_WORDS_H_

#include "kernels/levels.h"

namespace berth::cpu {

// A block of 4, 5 or 6 bits as words, from each of which a shift and a mask give four levels.
// Each group of 32 levels is eight such quads. In order, the block has:
//   four words for each group, with the low bits of quads i and i + 4 in the halves of word i;
//   bits - 4 words for each group, whose bytes have the high bits of one quad after another;
//   the four words of Levels::runs, in a block of 256;
//   and Levels::factors, if it has a minimum. A scale alone comes before the words.
struct LevelWords {
  constexpr explicit LevelWords(uint32_t type)
      : format(LevelFormatOf(type)),
        high(format.length / 8),
        runs(high + format.length / 32 * (format.bits - 4)),
        factors(runs + (format.length > 32 ? 4 : 0)),
        count(factors + (format.offset == 0 ? 1 : 0)) {}

  void Write(const Levels& block, std::byte* out) const;
  void Read(const std::byte* in, Levels& block) const;

  LevelFormat format;
  // The first word of each part.
  size_t high;
  size_t runs;
  size_t factors;
  size_t count;
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_LEVEL_WORDS_H_
