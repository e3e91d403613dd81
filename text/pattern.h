#ifndef BERTH_TEXT_PATTERN_H_
#define BERTH_TEXT_PATTERN_H_

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace berth {

// A regular expression over Unicode text. Thread-safe.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  static absl::StatusOr<Pattern> Compile(std::string_view source);

  // The matches that are not empty, from left to right. `text` must be valid
  // UTF-8. Fails if the pattern backtracks without bound.
  absl::StatusOr<std::vector<Match>> FindAll(std::string_view text) const;

 private:
  explicit Pattern(std::shared_ptr<pcre2_real_code_8> code) : code_(std::move(code)) {}

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace berth

#endif  // BERTH_TEXT_PATTERN_H_
