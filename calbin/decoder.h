// The ports through which a decoder's programs continue sequences of tokens.
//
// A program has `lanes` sequences side by side, with room for `tokens` new tokens
// in each. A prefill program has one lane; a decode program has one token.
//
//   tokens      i32[lanes * tokens]   0 where there is none
//   positions   i32[lanes, tokens]    -1 where there is no token
//   pages       i32[lanes, P]         each lane's KV pages, for the whole context
//   row_count   i32[1]                the rows up to the last that has a token
//   picks       i32[lanes]            the row whose logits each lane gets
//   pick_count  i32[1]                the lanes up to the last that wants logits
//   pages_N     i32[lanes, P]         likewise, if state group N has a window
//   slots_N     i32[lanes, 2]         the slots to read and to write, if it is recurrent
//   logits      f32[lanes, V]         the output
//
// A decoder that embeds text has the output `embedding`, f32[lanes, embedding_width], instead.
//
// A decode program may have a copy that keeps its logits on the chip, for jobs whose sequences all
// take the likeliest token. Its outputs are these:
//
//   choices     i32[lanes]            the first token with the highest logit
//   logit_sums  f32[lanes]            not finite if any logit is not

#ifndef BERTH_CALBIN_DECODER_H_
#define BERTH_CALBIN_DECODER_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "proto/manifest.pb.h"

namespace berth {

inline constexpr uint32_t kMaxContextLength = 1U << 20;

// Besides group 0.
inline constexpr size_t kMaxStateGroups = 3;

struct DecoderShape {
  uint32_t lanes = 1;
  uint32_t tokens = 1;
};

struct NamedTensor {
  std::string name;
  berth_tensor tensor;
};

enum DecoderInput { kTokens, kPositions, kPages, kRowCount, kPicks, kPickCount, kDecoderInputs };

// In the order that the program lists them. The state groups' tables follow kDecoderInputs.
std::vector<NamedTensor> DecoderInputs(const manifest::Decoder& decoder, DecoderShape shape);
NamedTensor DecoderOutput(const manifest::Decoder& decoder, DecoderShape shape);
std::array<NamedTensor, 2> ChoosingOutputs(DecoderShape shape);

// The property that has the KV room for a load that names none, in tokens.
inline constexpr std::string_view kKvTokensProperty = "kv_tokens";

// One sequence's part in a job.
struct LaneInput {
  std::span<const int32_t> tokens;
  int32_t first_position = 0;
  std::span<const int32_t> pages;
  bool wants_logits = true;  // Those that follow its last token.
  // For each of the decoder's state groups: pages, or two slots.
  std::array<std::span<const int32_t>, kMaxStateGroups> tables;
};

// A program of a decoder, seen through its ports.
class DecoderProgram {
 public:
  // Fails if the program's ports are not a decoder's.
  static absl::StatusOr<DecoderProgram> Find(const manifest::Manifest& manifest, int index);

  int index() const { return index_; }
  DecoderShape shape() const { return shape_; }

  // Overwrites every input. `lanes` must fit the shape; the rest are masked.
  void WriteInput(std::span<const LaneInput> lanes, MutableBytes input) const;

  // Whether it gives choices, and not logits.
  bool chooses() const { return sums_offset_.has_value(); }
  // Nothing if the lane's logits were not finite, or its choice is no token.
  std::optional<int32_t> Choice(Bytes output, size_t lane) const;

  // Those of `count` lanes from `lane` on, one after the other.
  std::span<const float> Logits(Bytes output, size_t lane, size_t count = 1) const;

 private:
  int index_ = 0;
  DecoderShape shape_;
  uint32_t pages_per_lane_ = 0;
  uint32_t output_width_ = 0;
  std::array<uint64_t, kDecoderInputs + kMaxStateGroups> input_offsets_{};
  std::array<uint32_t, kMaxStateGroups> table_widths_{};  // 0 past the last group.
  uint64_t logits_offset_ = 0;                            // Or that of the choices.
  std::optional<uint64_t> sums_offset_;
};

}  // namespace berth

#endif  // BERTH_CALBIN_DECODER_H_
