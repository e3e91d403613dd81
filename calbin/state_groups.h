// How much memory a decoder's sequences need, in each of its state groups.
//
// Group 0 keeps a page for every page of tokens. The load chooses how many of those there are, and
// the other groups' sizes follow. Every function here needs a verified manifest.

#ifndef BERTH_CALBIN_STATE_GROUPS_H_
#define BERTH_CALBIN_STATE_GROUPS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "abi/berth_driver.h"
#include "calbin/decoder.h"
#include "proto/manifest.pb.h"

namespace berth {

// Page 0 of each group is the golden's, so that it can run at any time. Sequences get the rest.
inline constexpr uint32_t kGoldenPages = 1;
// The pages of group 0 that the long golden needs, the golden's among them.
inline constexpr uint32_t kLongGoldenPages = 6;

// The most sequences that can have state at once, if the decoder has groups besides group 0.
uint32_t MostSequences(const manifest::Manifest& manifest);

// The pages of each group, from group 0 on, if that has `kv_pages`. All counts include the
// golden's. There are enough that a sequence which has its pages of group 0 never lacks others.
std::vector<uint32_t> PagesByGroup(const manifest::Manifest& manifest, uint32_t kv_pages);
// The same for each of a chip's KV ids.
std::vector<uint32_t> PagesById(const manifest::Manifest& manifest, const manifest::Chip& chip,
                                uint32_t kv_pages);

// How commands name one of a chip's KV ids.
berth_operand KvOperand(const manifest::Chip& chip, int id);

// All that a load with two I/O slots and this many pages in group 0 reserves on a chip.
uint64_t ReservedBytes(const manifest::Manifest& manifest, const manifest::Chip& chip,
                       uint32_t kv_pages);
// What one sequence of this many tokens keeps on a chip between its jobs, at most.
uint64_t SequenceBytes(const manifest::Manifest& manifest, const manifest::Chip& chip,
                       uint32_t tokens);

// The tables of a sequence that has no allocator, for tools that run jobs of their own. Pages
// repeat if there are too few, and the results then mean nothing. A recurrent group keeps to one
// slot.
class FixedTables {
 public:
  // For the `lane`th of several sequences of up to `tokens`. `kv_pages` is as for PagesByGroup().
  FixedTables(const manifest::Manifest& manifest, uint32_t kv_pages, size_t tokens,
              size_t lane = 0);

  // The result refers to this and to `tokens`.
  LaneInput Lane(std::span<const int32_t> tokens, size_t first_position) const;

  // From group 0 on.
  std::vector<std::vector<int32_t>> tables;
};

}  // namespace berth

#endif  // BERTH_CALBIN_STATE_GROUPS_H_
