#include "text/jinja/text.h"

#include "text/jinja/budget.h"

namespace berth::jinja {

Origin Text::OriginOf(size_t begin, size_t end) const {
  const std::string_view range = std::string_view(origins_).substr(begin, end - begin);
  return range.find(static_cast<char>(Origin::kRequest)) == std::string_view::npos
             ? Origin::kTemplate
             : Origin::kRequest;
}

void Text::Admit(size_t more) const {
  if (size() + more > kMaxTextBytes)
    Fail({"it makes a text of more than ", std::to_string(kMaxTextBytes >> 20), " MiB"});
  SpendOnCopying(more);
}

void Text::Append(std::string_view bytes, Origin origin) {
  Admit(bytes.size());
  bytes_.append(bytes);
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::Append(const Text& other, size_t begin, size_t end) {
  Admit(end - begin);
  bytes_.append(other.bytes_, begin, end - begin);
  origins_.append(other.origins_, begin, end - begin);
}

Text Text::Slice(size_t begin, size_t end) const {
  Text slice;
  slice.Append(*this, begin, end);
  return slice;
}

}  // namespace berth::jinja
