#ifndef BERTH_TEXT_JINJA_TEXT_H_
#define BERTH_TEXT_JINJA_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace berth::jinja {

// Who wrote a byte: the template or the model's files, or else whoever sent the request.
enum class Origin : char { kTemplate, kRequest };

// UTF-8 in which every byte remembers its origin, however it is cut and joined.
// What would grow it past kMaxTextBytes throws a Failure.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) {
    Append(bytes, origin);
  }

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  Origin OriginAt(size_t at) const { return static_cast<Origin>(origins_[at]); }
  // kRequest if any byte of the range has that origin.
  Origin OriginOf(size_t begin, size_t end) const;

  void Append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void Append(const Text& other) { Append(other, 0, other.size()); }
  void Append(const Text& other, size_t begin, size_t end);

  Text Slice(size_t begin, size_t end) const;

 private:
  void Admit(size_t more) const;

  std::string bytes_;
  std::string origins_;  // One for each byte.
};

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_TEXT_H_
