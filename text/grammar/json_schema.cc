#include "text/grammar/json_schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "base/status.h"
#include "base/utf8.h"
#include "text/grammar/json_numbers.h"
#include "text/grammar/json_strings.h"

namespace berth {
namespace {

using Rule = Grammar::Rule;
using schema::Types;

constexpr int kMaxDepth = 100;  // With the references that are followed.
constexpr size_t kMaxExclusiveOptions = 64;
constexpr size_t kMaxPlaceBytes = 200;

size_t ValueCount(const JsonValue& value) {
  size_t count = 1;
  if (const auto* elements = value.As<JsonValue::Array>()) {
    for (const JsonValue& element : *elements) count += ValueCount(element);
  } else if (const auto* members = value.As<JsonValue::Object>()) {
    for (const JsonMember& member : *members) count += ValueCount(member.value);
  }
  return count;
}

// A schema, and where it is.
struct Place {
  Place Inside(const JsonValue& inner, std::string_view name) const {
    return {inner, absl::StrCat(path, "/", name).substr(0, kMaxPlaceBytes), depth + 1};
  }
  // A keyword that is absent allows anything.
  Place operator[](std::string_view keyword) const {
    static const JsonValue kAnything = {true};
    const JsonValue* inner = schema.Find(keyword);
    return Inside(inner != nullptr ? *inner : kAnything, keyword);
  }
  bool Has(std::string_view keyword) const { return schema.Find(keyword) != nullptr; }

  const JsonValue& schema;
  std::string path;
  int depth = 0;
};

// Records its first error, and then makes rules that match nothing.
class Translator {
 public:
  Translator(Grammar& grammar, const JsonValue& root)
      : g_(grammar),
        root_(root),
        character_(AddJsonCharacter(grammar)),
        gap_(g_.Optional(
            g_.Choice({g_.Literal(" "),
                       g_.Sequence({g_.Literal("\n"), g_.Repeat(g_.ByteOf(" \t"), 0, 20)})}))),
        comma_(g_.Sequence({g_.Literal(","), gap_})),
        colon_(g_.Sequence({g_.Literal(":"), g_.Optional(g_.Literal(" "))})) {}

  const absl::Status& status() const { return status_; }

  Rule Value(const Place& place, Types types = schema::kAnyType) {
    if (place.depth > kMaxDepth) status_.Update(Invalid("it nests too deeply"));
    if (g_.size() > kMaxGrammarSize) status_.Update(Invalid("it is too large"));
    if (!status_.ok()) return g_.Choice();
    const auto [known, is_new] = rules_.try_emplace({&place.schema, types});
    if (is_new) {
      known->second = g_.Choice();
      g_.AddOption(known->second, Translate(place, types));
    }
    return known->second;
  }

 private:
  Rule Refuse(const Place& place, std::string_view keyword, std::string_view complaint,
              absl::StatusCode code = absl::StatusCode::kInvalidArgument) {
    status_.Update(
        Error(code, "the keyword ", Quoted(keyword), " at ", Quoted(place.path), " ", complaint));
    return g_.Choice();
  }

  Rule Unenforced(const Place& place, std::string_view keyword, std::string_view when = {}) {
    return Refuse(place, keyword, absl::StrCat("is one that Berth does not enforce", when),
                  absl::StatusCode::kUnimplemented);
  }

  Rule Translate(const Place& place, Types types) {
    if (const bool* allows = place.schema.As<bool>())
      return *allows ? Typed(place, types) : g_.Choice();
    const auto* keywords = place.schema.As<JsonValue::Object>();
    if (keywords == nullptr) {
      status_.Update(Invalid(Quoted(place.path), " must be an object or a boolean"));
      return g_.Choice();
    }
    if (schema::DeclaredTypes(place.schema) == 0)
      return Refuse(place, "type", "names no JSON type");
    types &= schema::DeclaredTypes(place.schema);

    // One of these decides alone, with `type`.
    std::string_view leader;
    for (const std::string_view key : {"anyOf", "oneOf", "allOf", "$ref", "enum", "const"}) {
      if (place.Has(key)) leader = key;
    }
    Types restricted = 0;
    for (const JsonMember& keyword : *keywords) {
      const std::string& key = keyword.key;
      if (key == leader || key == "type" || schema::IsAnnotation(keyword) ||
          (key == "$id" && place.depth == 0) || (key == "enum" && leader == "const")) {
        continue;
      }
      if (!leader.empty()) return Unenforced(place, key, absl::StrCat(" beside ", Quoted(leader)));
      if (schema::TypesRestrictedBy(key) == 0) return Unenforced(place, key);
      restricted |= schema::TypesRestrictedBy(key);
    }
    if (leader == "$ref") return Reference(place, types);
    if (leader == "enum" || leader == "const") return Constants(place, types);
    if (!leader.empty()) return Options(place, leader, types);
    // Whoever gives properties and no type means an object.
    return Typed(place,
                 !place.Has("type") && (types & restricted) != 0 ? types & restricted : types);
  }

  Rule Reference(const Place& place, Types types) {
    const JsonValue* target = schema::Resolve(root_, place.schema["$ref"]);
    if (target == nullptr) return Refuse(place, "$ref", "must point into the same schema");
    const std::string path = place.schema["$ref"].As<std::string>()->substr(0, kMaxPlaceBytes);
    return Value({*target, path, place.depth + 1}, types);
  }

  Rule Literal(const std::string& text) {
    if (g_.size() + text.size() <= kMaxGrammarSize) return g_.Literal(text);
    status_.Update(Invalid("it is too large"));
    return g_.Choice();
  }

  Rule Constants(const Place& place, Types types) {
    const Rule choice = g_.Choice();
    const JsonValue* only = place.schema.Find("const");
    const std::string wanted = only != nullptr ? only->Dump() : "";
    for (const JsonValue& value : place.Has("enum") ? List(place, "enum") : std::span(only, 1)) {
      if ((schema::TypeOf(value) & types) != 0 && (only == nullptr || value.Dump() == wanted))
        g_.AddOption(choice, Literal(value.Dump()));
    }
    return choice;
  }

  Rule Options(const Place& place, std::string_view keyword, Types types) {
    const std::span options = List(place, keyword);
    if (keyword == "allOf" && options.size() != 1)
      return Unenforced(place, keyword, " with other than one schema");
    if (keyword == "oneOf" && !options.empty()) {
      exclusive_options_ += options.size();
      if (options.size() > kMaxExclusiveOptions || exclusive_options_ > 8 * kMaxExclusiveOptions)
        return Unenforced(place, keyword, " with so many options. Use anyOf.");
      if (!schema::AreExclusive(root_, *place.schema[keyword].As<JsonValue::Array>()))
        return Unenforced(place, keyword, " where its options may overlap. Use anyOf.");
    }
    const Rule choice = g_.Choice();
    for (size_t i = 0; i < options.size(); ++i)
      g_.AddOption(choice, Value(place.Inside(options[i], absl::StrCat(keyword, "/", i)), types));
    return choice;
  }

  Rule Typed(const Place& place, Types types) {
    std::vector<Rule> options;
    if ((types & schema::kNull) != 0) options.push_back(g_.Literal("null"));
    if ((types & schema::kBoolean) != 0)
      options.push_back(g_.Choice({g_.Literal("true"), g_.Literal("false")}));
    if ((types & schema::kInteger) != 0)
      options.push_back(Number(place, (types & schema::kFraction) == 0));
    if ((types & schema::kString) != 0) options.push_back(InQuotes(Characters(place)));
    if ((types & schema::kArray) != 0) options.push_back(Array(place));
    if ((types & schema::kObject) != 0) options.push_back(Object(place));
    return g_.Choice(options);
  }

  std::span<const JsonValue> List(const Place& place, std::string_view keyword) {
    if (const auto* elements = place.schema[keyword].As<JsonValue::Array>()) return *elements;
    if (place.Has(keyword)) Refuse(place, keyword, "must be a list");
    return {};
  }

  std::optional<double> NumberAt(const Place& place, std::string_view keyword) {
    if (const auto* number = place.schema[keyword].As<double>()) return *number;
    if (const auto* whole = place.schema[keyword].As<int64_t>()) return static_cast<double>(*whole);
    if (place.Has(keyword)) Refuse(place, keyword, "must be a number");
    return std::nullopt;
  }

  uint32_t Count(const Place& place, std::string_view keyword, uint32_t fallback) {
    const double count = NumberAt(place, keyword).value_or(fallback);
    if (count < 0 || count != std::floor(count)) Refuse(place, keyword, "must be a count");
    return static_cast<uint32_t>(std::clamp<double>(count, 0, Grammar::kUnbounded));
  }

  Rule Number(const Place& place, bool is_integer) {
    const NumberRange all;
    NumberRange range = {NumberAt(place, "minimum").value_or(all.lowest),
                         NumberAt(place, "maximum").value_or(all.highest)};
    if (const auto bound = NumberAt(place, "exclusiveMinimum"))
      range.lowest = std::max(range.lowest, std::nextafter(*bound, all.highest));
    if (const auto bound = NumberAt(place, "exclusiveMaximum"))
      range.highest = std::min(range.highest, std::nextafter(*bound, all.lowest));
    return AddJsonNumber(g_, range, is_integer);
  }

  Rule InQuotes(Rule characters) {
    return g_.Sequence({g_.Literal("\""), characters, g_.Literal("\"")});
  }

  Rule Characters(const Place& place) {
    const char* keyword = place.Has("pattern") ? "pattern" : "format";
    if (!place.Has(keyword)) {
      return g_.Repeat(character_, Count(place, "minLength", 0),
                       Count(place, "maxLength", Grammar::kUnbounded));
    }
    for (const std::string_view other : {"minLength", "maxLength", "format"}) {
      if (other != keyword && place.Has(other))
        return Unenforced(place, other, absl::StrCat(" beside ", Quoted(keyword)));
    }
    const auto* text = place.schema[keyword].As<std::string>();
    if (text == nullptr) return Refuse(place, keyword, "must be a string");
    const std::optional<std::string> pattern =
        place.Has("pattern") ? *text : PatternOfFormat(*text);
    if (!pattern) return Unenforced(place, keyword, " with the value " + Quoted(*text));
    const absl::StatusOr<Rule> rule = AddJsonPattern(g_, *pattern);
    if (rule.ok()) return *rule;
    return Refuse(place, keyword, absl::StrCat("is refused: ", rule.status().message()),
                  rule.status().code());
  }

  // `inside` has at least one item.
  Rule Enclosed(std::string_view brackets, Rule inside, bool may_be_empty) {
    const Rule filled = g_.Sequence({gap_, inside, gap_});
    return g_.Sequence({g_.Literal(brackets.substr(0, 1)),
                        may_be_empty ? g_.Optional(filled) : filled,
                        g_.Literal(brackets.substr(1))});
  }

  Rule Array(const Place& place) {
    const uint32_t least = Count(place, "minItems", 0);
    const uint32_t most = Count(place, "maxItems", Grammar::kUnbounded);
    if (most == 0) return Enclosed("[]", g_.Choice(), least == 0);
    const std::span prefix = List(place, "prefixItems");
    const Rule other = Value(place["items"]);
    // The first few one by one, from the last of them back, and then any others.
    const auto first_few = static_cast<uint32_t>(std::clamp<size_t>(prefix.size(), 1, most));
    Rule rest = g_.Repeat(g_.Sequence({comma_, other}), least - std::min(least, first_few),
                          most == Grammar::kUnbounded ? most : most - first_few);
    for (uint32_t i = first_few; i-- > 0;) {
      const Rule item = i < prefix.size()
                            ? Value(place.Inside(prefix[i], absl::StrCat("prefixItems/", i)))
                            : other;
      rest = g_.Sequence(i > 0 ? std::vector{comma_, item, rest} : std::vector{item, rest});
      if (i > 0 && i >= least) rest = g_.Optional(rest);
    }
    return Enclosed("[]", rest, least == 0);
  }

  Rule Object(const Place& place) {
    std::set<std::string_view> required;
    for (const JsonValue& name : List(place, "required")) {
      if (name.As<std::string>() == nullptr) return Refuse(place, "required", "must list strings");
      required.insert(*name.As<std::string>());
    }
    const bool may_be_empty = required.empty();
    std::vector<std::pair<Rule, bool>> members;  // Each with whether it is required.
    const auto add = [&](std::string_view name, Rule value, bool is_required) {
      members.emplace_back(g_.Sequence({Literal(JsonString(name)), colon_, value}), is_required);
    };
    if (const auto* properties = place.schema["properties"].As<JsonValue::Object>()) {
      for (const auto& [name, inner] : *properties)
        add(name, Value(place.Inside(inner, "properties/" + name)), required.erase(name) > 0);
    } else if (place.Has("properties")) {
      return Refuse(place, "properties", "must be an object");
    }
    for (const std::string_view name : required)
      add(name, Value(place["additionalProperties"]), true);
    if (members.empty() && (!place.Has("properties") || place.Has("additionalProperties"))) {
      const Rule member = g_.Sequence(
          {InQuotes(g_.Repeat(character_)), colon_, Value(place["additionalProperties"])});
      return Enclosed("{}", g_.Sequence({member, g_.Repeat(g_.Sequence({comma_, member}))}), true);
    }
    // From the last back: `some` is one or more of the members from here on, and `tail` is what
    // may follow an earlier member.
    Rule some = g_.Choice();
    Rule tail = g_.Literal("");
    bool needs_more = false;
    for (size_t i = members.size(); i-- > 0;) {
      const auto [member, is_required] = members[i];
      const Rule from_here = g_.Sequence({member, tail});
      some = is_required ? from_here : g_.Choice({from_here, some});
      needs_more |= is_required;
      tail = g_.Sequence({comma_, some});
      if (!needs_more) tail = g_.Optional(tail);
    }
    return Enclosed("{}", some, may_be_empty);
  }

  Grammar& g_;
  const JsonValue& root_;
  const Rule character_;
  const Rule gap_;  // Bounded, or a model that is lost would write white space for ever.
  const Rule comma_;
  const Rule colon_;
  std::map<std::pair<const JsonValue*, Types>, Rule> rules_;
  size_t exclusive_options_ = 0;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Grammar::Rule> AddJsonSchema(Grammar& grammar, const JsonValue& schema,
                                            std::string_view origin, schema::Types types) {
  if (ValueCount(schema) > kMaxSchemaValues)
    return Invalid(origin, " has more than ", kMaxSchemaValues, " values");
  Translator translator(grammar, schema);
  const Rule rule = translator.Value({schema, "#"}, types);
  BERTH_RETURN_IF_ERROR(Annotate(translator.status(), origin));
  return rule;
}

}  // namespace berth
