#include "text/json_value.h"

#include <map>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

using nlohmann::json;

// The library's own ordered type takes quadratic time to read a large object.
class Builder final : public json::json_sax_t {
 public:
  bool null() override { return Add({}); }
  bool boolean(bool value) override { return Add({value}); }
  bool number_integer(int64_t value) override { return Add({value}); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? Add({static_cast<int64_t>(value)})
                              : Add({static_cast<double>(value)});
  }
  bool number_float(double value, const std::string& /*text*/) override { return Add({value}); }
  bool string(std::string& value) override { return Add({std::move(value)}); }
  bool binary(json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Open({JsonValue::Object()}); }
  bool start_array(size_t /*size*/) override { return Open({JsonValue::Array()}); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(std::string& key) override {
    Container& object = open_.back();
    auto& members = std::get<JsonValue::Object>(object.value.data);
    const auto [place, is_new] = object.places.try_emplace(key, members.size());
    if (is_new) members.push_back({std::move(key)});
    object.next = place->second;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(']') + 1);  // The library's error number.
    complaint = " is not valid JSON:" + Printable(reason.substr(0, 200));
    return false;
  }

  JsonValue root;
  std::string complaint;

 private:
  struct Container {
    JsonValue value;
    std::map<std::string, size_t> places;  // Of an object's members.
    size_t next = 0;                       // The member whose value comes next.
  };

  bool Add(JsonValue value) {
    if (open_.empty()) {
      root = std::move(value);
    } else if (auto* array = std::get_if<JsonValue::Array>(&open_.back().value.data)) {
      array->push_back(std::move(value));
    } else {
      std::get<JsonValue::Object>(open_.back().value.data)[open_.back().next].value =
          std::move(value);
    }
    return true;
  }

  bool Open(JsonValue empty) {
    open_.push_back({std::move(empty)});
    if (open_.size() <= JsonValue::kMaxDepth) return true;
    complaint = absl::StrCat(" nests more than ", JsonValue::kMaxDepth, " levels deep");
    return false;
  }

  bool Close() {
    JsonValue value = std::move(open_.back().value);
    open_.pop_back();
    return Add(std::move(value));
  }

  std::vector<Container> open_;
};

}  // namespace

absl::StatusOr<JsonValue> JsonValue::Parse(std::string_view text, std::string_view origin) {
  Builder builder;
  if (!json::sax_parse(text, &builder, json::input_format_t::json, /*strict=*/true,
                       /*ignore_comments=*/true)) {
    return Invalid(origin, builder.complaint);
  }
  return std::move(builder.root);
}

const JsonValue* JsonValue::Find(std::string_view key) const {
  if (const auto* members = As<Object>()) {
    for (const JsonMember& member : *members) {
      if (member.key == key) return &member.value;
    }
  }
  return nullptr;
}

const JsonValue& JsonValue::operator[](std::string_view key) const {
  static const JsonValue kNull;
  const JsonValue* member = Find(key);
  return member != nullptr ? *member : kNull;
}

std::string JsonValue::Dump() const {
  if (const auto* flag = As<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = As<int64_t>()) return absl::StrCat(*integer);
  if (const auto* number = As<double>()) return json(*number).dump();
  if (const auto* text = As<std::string>()) return JsonString(*text);
  std::string inside;
  if (const auto* elements = As<Array>()) {
    for (const JsonValue& element : *elements)
      absl::StrAppend(&inside, inside.empty() ? "" : ", ", element.Dump());
    return absl::StrCat("[", inside, "]");
  }
  if (const auto* members = As<Object>()) {
    for (const auto& [key, value] : *members)
      absl::StrAppend(&inside, inside.empty() ? "" : ", ", JsonString(key), ": ", value.Dump());
    return absl::StrCat("{", inside, "}");
  }
  return "null";
}

std::string JsonString(std::string_view text) {
  return json(text).dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

}  // namespace berth
