#include "text/text_stream.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {

absl::Status TextStream::CheckStopStrings(const std::vector<std::string>& stop_strings) {
  if (stop_strings.size() > kMaxStopStrings) {
    return Invalid("there are ", stop_strings.size(), " stop strings, and the limit is ",
                   kMaxStopStrings);
  }
  for (const std::string& stop : stop_strings) {
    if (stop.empty() || stop.size() > kMaxStopBytes || !IsValidUtf8(stop)) {
      return Invalid("a stop string must be 1 to ", kMaxStopBytes, " bytes of UTF-8");
    }
  }
  return absl::OkStatus();
}

TextStream::TextStream(std::vector<std::string> stop_strings)
    : stop_strings_(std::move(stop_strings)) {
  // So that adding a token does not allocate.
  for (std::string* buffer : {&bytes_, &text_, &piece_}) buffer->reserve(2 * kMaxStopBytes);
}

std::string_view TextStream::Add(std::string_view bytes) {
  bytes_.append(bytes);
  Decode(/*finishing=*/false);
  return Release(/*finishing=*/false);
}

std::string_view TextStream::AddHidden(std::string_view spelling) {
  Decode(/*finishing=*/true);
  is_hidden_.resize(text_.size(), false);
  is_hidden_.resize(text_.append(spelling).size(), true);
  return Release(/*finishing=*/false);
}

std::string_view TextStream::Finish() {
  Decode(/*finishing=*/true);
  return Release(/*finishing=*/true);
}

void TextStream::Decode(bool finishing) {
  std::string_view rest = bytes_;
  while (!rest.empty()) {
    const Utf8Character character = FirstCharacter(rest);
    if (character.kind == Utf8Character::Kind::kIncomplete && !finishing) break;
    const bool valid = character.kind == Utf8Character::Kind::kValid;
    text_.append(valid ? rest.substr(0, character.length) : kReplacementCharacter);
    rest.remove_prefix(character.length);
  }
  bytes_.erase(0, bytes_.size() - rest.size());
}

std::string_view TextStream::Release(bool finishing) {
  if (stopped_) return "";
  size_t end = std::string::npos;
  for (const std::string& stop : stop_strings_) end = std::min(end, text_.find(stop));
  stopped_ = end != std::string::npos;
  if (!stopped_) {
    const auto may_become_stop = [&](size_t start) {
      return std::ranges::any_of(stop_strings_, [&](const std::string& stop) {
        return stop.starts_with(std::string_view(text_).substr(start));
      });
    };
    for (end = 0; end < text_.size() && (finishing || !may_become_stop(end));) ++end;
  }
  const size_t marked = std::min(end, is_hidden_.size());
  piece_.clear();
  for (size_t i = 0; i < marked; ++i) {
    if (!is_hidden_[i]) piece_ += text_[i];
  }
  piece_.append(text_, marked, end - marked);
  is_hidden_.erase(is_hidden_.begin(), is_hidden_.begin() + static_cast<ptrdiff_t>(marked));
  text_.erase(0, end);
  return piece_;
}

}  // namespace berth
