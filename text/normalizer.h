#ifndef BERTH_TEXT_NORMALIZER_H_
#define BERTH_TEXT_NORMALIZER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"
#include "text/character_map.h"

namespace berth {

// Bytes of a text, from `begin` up to `end`.
struct TextSpan {
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Applies a tokenizer's normalizations in order. All text must be valid UTF-8. Thread-safe.
class Normalizer {
 public:
  // `spec` is untrusted, and must outlive the normalizer.
  static absl::StatusOr<Normalizer> Create(const text_model::Tokenizer& spec);

  // `origins` is empty, or has a span for each byte of `text`. It then gets one for each byte of
  // the result: that of the characters which the byte came from.
  std::string Apply(std::string_view text, std::vector<TextSpan>& origins) const;

 private:
  explicit Normalizer(const text_model::Tokenizer& spec) : spec_(&spec) {}
  std::string Step(std::string_view text, text_model::Normalization form) const;
  std::string TracedStep(std::string_view text, text_model::Normalization form,
                         std::vector<TextSpan>& origins) const;

  const text_model::Tokenizer* spec_;
  std::optional<CharacterMap> character_map_;
};

}  // namespace berth

#endif  // BERTH_TEXT_NORMALIZER_H_
