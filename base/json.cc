#include "base/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"

namespace berth {
namespace {

// Checked before parsing, since printing a deep value recurses.
bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '/' && i + 1 < text.size()) {
      // A quote in a comment starts no string.
      i = std::min(text[i + 1] == '*' ? text.find("*/", i + 2) : text.find_first_of("\r\n", i),
                   text.size());
      i += i < text.size() && text[i] == '*' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > Json::kMaxDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

struct Json::Document {
  nlohmann::json root;
  std::string origin;
  absl::Status status;
};

absl::StatusOr<Json> Json::Parse(std::string_view text, std::string origin, Root root) {
  if (text.empty()) return Invalid(origin, " is empty");
  if (IsGitLfsPointer(text)) return Invalid(origin, kGitLfsAdvice);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    BERTH_ASSIGN_OR_RETURN(const std::string plain, Annotate(AsPlainUtf8(text), origin));
    return Parse(plain, std::move(origin), root);
  }
  if (NestsTooDeeply(text)) return Invalid(origin, " nests more than ", kMaxDepth, " levels deep");
  auto document = std::make_shared<Document>();
  try {
    document->root = nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(']') + 1);  // The library's error number.
    return Invalid(origin, " is not valid JSON:", Printable(reason.substr(0, 200)));
  }
  if (root == Root::kList ? !document->root.is_array() : !document->root.is_object()) {
    return Invalid(origin, " is not a JSON ", root == Root::kList ? "list" : "object");
  }
  document->origin = std::move(origin);
  return Json(document, &document->root, "", "");
}

absl::StatusOr<Json> Json::Read(const std::filesystem::path& path, Root root) {
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxFileBytes));
  return Parse(text, Quoted(path.native()), root);
}

Json Json::operator[](std::string_view key) const {
  const nlohmann::json* member = nullptr;
  if (is_object()) {
    if (const auto found = value_->find(key); found != value_->end()) member = &*found;
  } else if (present()) {
    Reject("and must be an object");
  }
  return {document_, member, Place(), std::string(key)};
}

bool Json::present() const { return value_ != nullptr && !value_->is_null(); }
bool Json::is_string() const { return present() && value_->is_string(); }
bool Json::is_array() const { return present() && value_->is_array(); }
bool Json::is_object() const { return present() && value_->is_object(); }

bool Json::Bool(std::optional<bool> fallback) const {
  if (!present() && fallback) return *fallback;
  if (present() && value_->is_boolean()) return value_->get<bool>();
  Reject("and must be true or false");
  return false;
}

int64_t Json::Integer(int64_t lowest, int64_t highest, std::optional<int64_t> fallback) const {
  if (!present() && fallback) return *fallback;
  if (present() && value_->is_number_integer()) {
    const auto integer = value_->get<int64_t>();
    const bool has_wrapped = value_->is_number_unsigned() && integer < 0;
    if (!has_wrapped && integer >= lowest && integer <= highest) return integer;
  } else if (present() && value_->is_number()) {
    // Some tools write 4096 as 4096.0.
    const auto number = value_->get<double>();
    if (number == std::floor(number) && std::abs(number) <= 0x1p53) {
      const auto integer = static_cast<int64_t>(number);
      if (integer >= lowest && integer <= highest) return integer;
    }
  }
  Reject(absl::StrCat("and must be a whole number from ", lowest, " to ", highest));
  return lowest;
}

double Json::Number(std::optional<double> fallback) const {
  if (!present() && fallback) return *fallback;
  if (present() && value_->is_number()) return value_->get<double>();
  Reject("and must be a number");
  return 1;
}

std::string Json::String(std::optional<std::string_view> fallback) const {
  if (!present() && fallback) return std::string(*fallback);
  if (is_string()) return value_->get<std::string>();
  Reject("and must be a string");
  return "";
}

std::vector<Json> Json::Elements() const {
  std::vector<Json> elements;
  if (is_array()) {
    const std::string place = Place();
    elements.reserve(value_->size());
    for (const nlohmann::json& element : *value_) {
      elements.push_back({document_, &element, place, absl::StrCat(elements.size())});
    }
  } else if (present()) {
    Reject("and must be a list");
  }
  return elements;
}

std::vector<Json> Json::Members() const {
  std::vector<Json> members;
  if (is_object()) {
    const std::string place = Place();
    members.reserve(value_->size());
    for (const auto& [key, member] : value_->items()) {
      members.push_back({document_, &member, place, key});
    }
  } else if (present()) {
    Reject("and must be an object");
  }
  return members;
}

void Json::Reject(std::string_view complaint, absl::StatusCode code) const {
  if (!document_->status.ok()) return;
  constexpr size_t kLongest = 80;
  std::string shown = value_ != nullptr ? value_->dump(-1, ' ', /*ensure_ascii=*/true) : "missing";
  if (shown.size() > kLongest) shown = shown.substr(0, kLongest) + "...";
  document_->status =
      Error(code, document_->origin, ": ", Quoted(Place()), " is ", shown, ", ", complaint);
}

void Json::RejectAsUnsupported(std::string_view supported) const {
  Reject(absl::StrCat("which Berth does not implement", supported.empty() ? "" : ". It has ",
                      supported, supported.empty() ? "" : "."),
         absl::StatusCode::kUnimplemented);
}

absl::Status Json::status() const { return document_->status; }

std::string Json::Place() const {
  return parent_.empty() ? name_ : absl::StrCat(parent_, ".", name_);
}

bool IsGitLfsPointer(std::string_view head) {
  return head.starts_with("version ") && head.substr(0, 32).find("git-lfs") != std::string::npos;
}

}  // namespace berth
