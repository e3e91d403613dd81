#include "text/encoder_input.h"

#include <algorithm>
#include <span>

#include "base/status.h"

namespace berth {
namespace {

template <typename Item>
std::span<const Item> Kept(const std::vector<Item>& items, size_t most,
                           const text_model::Tokenizer& spec) {
  const std::span<const Item> all = items;
  return spec.truncates_left() ? all.last(std::min(most, all.size()))
                               : all.first(std::min(most, all.size()));
}

void Append(std::span<const int32_t> tokens, int32_t type, EncoderInput& input) {
  input.tokens.insert(input.tokens.end(), tokens.begin(), tokens.end());
  input.types.resize(input.tokens.size(), type);
}

size_t RoomLeft(size_t most_tokens, size_t taken) {
  return most_tokens - std::min(most_tokens, taken);
}

}  // namespace

absl::StatusOr<EncoderInput> EncodeText(const Tokenizer& tokenizer, std::string_view text,
                                        size_t most_tokens, bool wants_spans) {
  const text_model::Tokenizer& spec = tokenizer.spec();
  Tokenizer::Traced own;
  if (wants_spans) {
    BERTH_ASSIGN_OR_RETURN(own, tokenizer.Trace(text));
  } else {
    BERTH_ASSIGN_OR_RETURN(own.tokens, tokenizer.Encode(text));
  }
  const size_t room = RoomLeft(most_tokens, spec.prefix_size() + spec.suffix_size());
  const std::span<const TextSpan> spans = Kept(own.spans, room, spec);
  EncoderInput input = {.spans = {spans.begin(), spans.end()},
                        .first_of_text = static_cast<size_t>(spec.prefix_size())};
  Append(spec.prefix(), 0, input);
  Append(Kept(own.tokens, room, spec), 0, input);
  Append(spec.suffix(), 0, input);
  return input;
}

absl::StatusOr<EncoderInput> EncodePair(const Tokenizer& tokenizer, std::string_view first,
                                        std::string_view second, size_t most_tokens) {
  const text_model::Tokenizer& spec = tokenizer.spec();
  if (!spec.has_pair())
    return absl::FailedPreconditionError("this model's tokenizer has no template for two texts");
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> left, tokenizer.Encode(first));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> right, tokenizer.Encode(second));
  const text_model::PairTemplate& pair = spec.pair();
  const size_t room =
      RoomLeft(most_tokens, pair.prefix_size() + pair.middle_size() + pair.suffix_size());
  // The shorter text may take half of the room, and the other gets the rest.
  const size_t shorter = std::min({left.size(), right.size(), room / 2});
  const size_t left_room = left.size() > right.size() ? room - shorter : shorter;

  EncoderInput input;
  Append(pair.prefix(), 0, input);
  Append(Kept(left, left_room, spec), 0, input);
  Append(pair.middle(), 0, input);
  Append(Kept(right, room - left_room, spec), pair.second_type(), input);
  Append(pair.suffix(), pair.second_type(), input);
  return input;
}

}  // namespace berth
