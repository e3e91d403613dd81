#ifndef BERTH_TEXT_BYTE_PAIRS_H_
#define BERTH_TEXT_BYTE_PAIRS_H_

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"

namespace berth {

// Byte-pair encoding of single words, in O(n log n). Thread-safe.
class BytePairEncoder {
 public:
  // `spec` must outlive the encoder.
  static absl::StatusOr<BytePairEncoder> Create(const text_model::Tokenizer& spec);

  void Append(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct Merge {
    int rank;
    int32_t token;
  };

  explicit BytePairEncoder(const text_model::BytePairs& spec) : spec_(&spec) {}
  std::vector<int32_t> FirstSymbols(std::string_view word) const;

  const text_model::BytePairs* spec_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  absl::flat_hash_map<std::string_view, int32_t> whole_words_;
  absl::flat_hash_map<std::string_view, int32_t> characters_;  // If words start from them.
};

}  // namespace berth

#endif  // BERTH_TEXT_BYTE_PAIRS_H_
