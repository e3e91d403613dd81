#ifndef BERTH_TEXT_TEXT_STREAM_H_
#define BERTH_TEXT_TEXT_STREAM_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace berth {

// Turns the bytes of successive tokens into text that can be shown at once.
//
// Every piece is valid UTF-8, and the pieces join to the decoding of all the bytes
// (with U+FFFD for invalid ones) up to the first stop string. So it holds back a
// character that is not complete yet, and what may be the start of a stop string.
class TextStream {
 public:
  static constexpr size_t kMaxStopStrings = 16;
  static constexpr size_t kMaxStopBytes = 256;

  static absl::Status CheckStopStrings(const std::vector<std::string>& stop_strings);

  // The stop strings must pass CheckStopStrings().
  explicit TextStream(std::vector<std::string> stop_strings = {});

  // The piece is valid until the next call, as is that of Finish().
  std::string_view Add(std::string_view bytes);

  // For a control token, whose spelling can be part of a stop string and never comes out.
  std::string_view AddHidden(std::string_view spelling);

  // Releases what was held back, when no more bytes will come.
  std::string_view Finish();

  // Whether a stop string has appeared. Nothing comes out after that.
  bool stopped() const { return stopped_; }

 private:
  void Decode(bool finishing);
  std::string_view Release(bool finishing);

  std::vector<std::string> stop_strings_;
  std::string bytes_;            // Not decoded yet.
  std::string text_;             // Decoded, not released yet.
  std::vector<bool> is_hidden_;  // By byte of text_, up to the last that is.
  std::string piece_;
  bool stopped_ = false;
};

}  // namespace berth

#endif  // BERTH_TEXT_TEXT_STREAM_H_
