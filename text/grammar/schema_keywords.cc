#include "text/grammar/schema_keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace berth::schema {
namespace {

constexpr Types kNumber = kInteger | kFraction;

using Strings = std::set<std::string_view>;

Types Lookup(std::initializer_list<std::pair<std::string_view, Types>> table,
             std::string_view name) {
  for (const auto& [key, types] : table) {
    if (key == name) return types;
  }
  return 0;
}

Types Named(const JsonValue& name) {
  if (name.As<std::string>() == nullptr) return 0;
  return Lookup({{"null", kNull},
                 {"boolean", kBoolean},
                 {"integer", kInteger},
                 {"number", kNumber},
                 {"string", kString},
                 {"array", kArray},
                 {"object", kObject}},
                *name.As<std::string>());
}

// The strings that are all that `schema` allows. Null if it allows anything else.
std::optional<Strings> ConstantsOf(const JsonValue& schema) {
  if (const auto* text = schema["const"].As<std::string>()) return Strings{*text};
  if (schema["enum"].As<JsonValue::Array>() == nullptr) return std::nullopt;
  Strings strings;
  for (const JsonValue& value : *schema["enum"].As<JsonValue::Array>()) {
    if (value.As<std::string>() == nullptr) return std::nullopt;
    strings.insert(*value.As<std::string>());
  }
  return strings;
}

// What tells one option of a oneOf from the others.
struct Signature {
  Types types;
  std::optional<Strings> constants;
  std::map<std::string_view, Strings> tags;  // The constants of required properties.
};

Signature SignatureOf(const JsonValue& schema) {
  Signature signature = {DeclaredTypes(schema), ConstantsOf(schema)};
  if (signature.constants) signature.types &= kString;
  const auto* required = schema["required"].As<JsonValue::Array>();
  const auto* properties = schema["properties"].As<JsonValue::Object>();
  if (required == nullptr || properties == nullptr) return signature;
  Strings names;
  for (const JsonValue& name : *required) {
    if (name.As<std::string>() != nullptr) names.insert(*name.As<std::string>());
  }
  for (const auto& [name, property] : *properties) {
    if (auto constants = ConstantsOf(property); constants && names.contains(name))
      signature.tags[name] = *std::move(constants);
  }
  return signature;
}

bool AreDisjoint(const Strings& left, const Strings& right) {
  return std::ranges::none_of(left, [&](std::string_view text) { return right.contains(text); });
}

bool AreExclusive(const Signature& left, const Signature& right) {
  if (left.constants && right.constants) return AreDisjoint(*left.constants, *right.constants);
  if ((left.types & right.types) != kObject) return (left.types & right.types) == 0;
  return std::ranges::any_of(left.tags, [&](const auto& tag) {
    const auto other = right.tags.find(tag.first);
    return other != right.tags.end() && AreDisjoint(tag.second, other->second);
  });
}

}  // namespace

Types TypeOf(const JsonValue& value) {
  if (const auto* number = value.As<double>())
    return *number == std::floor(*number) ? kInteger : kFraction;
  constexpr std::array kByIndex = {kNull, kBoolean, kInteger, kFraction, kString, kArray, kObject};
  return kByIndex[value.data.index()];
}

Types DeclaredTypes(const JsonValue& schema) {
  const JsonValue* type = schema.Find("type");
  if (type == nullptr) return kAnyType;
  if (type->As<JsonValue::Array>() == nullptr) return Named(*type);
  Types types = 0;
  for (const JsonValue& name : *type->As<JsonValue::Array>()) {
    if (Named(name) == 0) return 0;
    types |= Named(name);
  }
  return types;
}

bool IsAnnotation(const JsonMember& keyword) {
  constexpr auto kAnnotations = std::to_array<std::string_view>(
      {"$comment", "$defs", "$schema", "default", "definitions", "deprecated", "description",
       "discriminator", "example", "examples", "readOnly", "title", "writeOnly"});
  const bool* flag = keyword.value.As<bool>();
  return std::ranges::count(kAnnotations, keyword.key) > 0 || keyword.key.starts_with("x-") ||
         (keyword.key == "uniqueItems" && flag != nullptr && !*flag);
}

Types TypesRestrictedBy(std::string_view keyword) {
  return Lookup({{"minimum", kNumber},
                 {"maximum", kNumber},
                 {"exclusiveMinimum", kNumber},
                 {"exclusiveMaximum", kNumber},
                 {"minLength", kString},
                 {"maxLength", kString},
                 {"pattern", kString},
                 {"format", kString},
                 {"items", kArray},
                 {"prefixItems", kArray},
                 {"minItems", kArray},
                 {"maxItems", kArray},
                 {"properties", kObject},
                 {"required", kObject},
                 {"additionalProperties", kObject}},
                keyword);
}

const JsonValue* Resolve(const JsonValue& root, const JsonValue& reference) {
  const std::string* path = reference.As<std::string>();
  if (path != nullptr && *path == "#") return &root;
  if (path == nullptr || !path->starts_with("#/")) return nullptr;
  const JsonValue* place = &root;
  for (const std::string_view part : absl::StrSplit(std::string_view(*path).substr(2), '/')) {
    const auto* elements = place->As<JsonValue::Array>();
    size_t index = 0;
    place = elements != nullptr && absl::SimpleAtoi(part, &index) && index < elements->size()
                ? &(*elements)[index]
                : place->Find(absl::StrReplaceAll(part, {{"~1", "/"}, {"~0", "~"}}));
    if (place == nullptr) break;
  }
  return place;
}

bool AreExclusive(const JsonValue& root, const JsonValue::Array& options) {
  std::vector<Signature> earlier;
  for (const JsonValue& option : options) {
    const JsonValue* target = Resolve(root, option["$ref"]);
    Signature signature = SignatureOf(target != nullptr ? *target : option);
    for (const Signature& other : earlier) {
      if (!AreExclusive(signature, other)) return false;
    }
    earlier.push_back(std::move(signature));
  }
  return true;
}

}  // namespace berth::schema
